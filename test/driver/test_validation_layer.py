"""The layer's silence means something only if it can be heard."""

import numpy as np
import pytest

import pipeline
from support.programs import DEMO
from support.tools import missing
from support.validation import NEW_LAYER


@pytest.mark.parametrize("fixture", ["driver", "matrix_driver"])
def test_a_missing_barrier_is_reported(fixture, request, validation, monkeypatch):
    if fixture == "matrix_driver" and not NEW_LAYER.exists():
        missing("conda-forge's validation layer")
    request.getfixturevalue(fixture)
    monkeypatch.setattr("pipeline._artifact.hazards._Bytes.overlaps", lambda self, span: False)
    with pipeline.load(pipeline.compile(DEMO)) as model:
        model(np.ones((2, 16), np.float32))
    assert "SYNC-HAZARD" in validation.take()
