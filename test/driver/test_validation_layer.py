"""The layer's silence means something only if it can be heard."""

import numpy as np

import pipeline
from pipeline._runtime import function
from support.programs import DEMO


def test_a_missing_barrier_is_reported(driver, validation, monkeypatch):
    monkeypatch.setattr(function, "barriers_before", lambda dispatches: [False] * len(dispatches))
    with pipeline.load(pipeline.compile(DEMO)) as model:
        model(np.ones((2, 16), np.float32))
    assert "SYNC-HAZARD" in validation.take()
