"""Every release must tune the problems that earlier ones stored. These files must never be written again."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pipeline
import pipeline_kernels
from pipeline._artifact import Artifact
from pipeline._tools.tuning.agreement import disagreement
from pipeline._tools.tuning.candidates import tuning_cases
from pipeline._tools.tuning.case import fill
from pipeline_errors import ArtifactError
from pipeline_ir.context import create_context

ARTIFACTS = Path(__file__).parents[1] / "artifact"
# Of an artifact in format 3: causal attention and a linear, for 1 to 12 tokens.
RANGED = Path(__file__).with_name("problems_0_2.mlir").read_text()
OPTIONS = pipeline_kernels.KernelOptions(pipeline_kernels.PROFILES["portable"])


def manifest(version, problems=None):
    stored = Artifact.read(ARTIFACTS / f"version_{version}.vkm").manifest
    return replace(stored, problems=problems or stored.problems)


def results(case, candidate):
    artifact = candidate.build()
    with pipeline.load(artifact, cache=False) as model:
        return [np.asarray(model(*fill(case.inputs, artifact.manifest.entry_points[0].inputs)))]


@pytest.mark.parametrize(
    ("version", "problems", "name"),
    [
        (1, None, "linear_w8 1x2x3x1x4"),
        (2, None, "linear_f32 1x40x3x1x4"),
        (3, RANGED, "attention_f32 2x1x12x12x8x8"),
    ],
    ids=["1", "2", "3"],
)
def test_the_candidates_of_an_older_artifact_agree(version, problems, name, driver):
    cases, refusals = tuning_cases(manifest(version, problems), OPTIONS)
    (case,) = (case for case in cases if case.name == name)
    default, other = (results(case, candidate) for candidate in case.candidates[:2])
    assert not refusals and default[0].any()
    assert not disagreement(other, default, case.tolerance)


def test_older_attributes_keep_their_meaning():
    text = str(pipeline_kernels.read_problems(RANGED, create_context()))
    assert text.count("pipeline.visible_keys") == RANGED.count("pipeline.extent =") == 1
    assert text.count("pipeline.reduced_extent") == RANGED.count("pipeline.steps") == 1
    assert 'pipeline.extents = "[2 of 2] x [s0 of 12] x [8 of 8]"' in text
    assert 'pipeline.layout = "[d0, d1/4, d2/4, d1%4, d2%4]"' in text


def test_problems_with_a_wrong_attribute_are_refused():
    with pytest.raises(
        ArtifactError, match=r"problems are not valid: .*there is no attribute pipeline\.head\."
    ):
        tuning_cases(manifest(3, RANGED.replace("pipeline.heads", "pipeline.head")), OPTIONS)
