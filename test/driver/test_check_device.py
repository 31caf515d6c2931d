"""`pipeline check-device`, on sound drivers and on faulty ones."""

import getpass
import json
import socket
import sys
from functools import partial

import numpy as np
import pytest

from pipeline._tools.device_check import report, worker
from pipeline._tools.device_check.checks import CHECKS
from pipeline._tools.device_check.compiling import compilation_of, families_in
from pipeline.runtime import devices
from pipeline_kernels import FAMILIES
from support import faulty
from support.command import command
from support.disguise import Disguise
from support.drivers import LAVAPIPE, LAVAPIPE_26
from support.marks import repeats
from support.tools import run

# It has matrices, if lavapipe has.
CARD = Disguise(varies_subgroups=False)
SUMS, GATHER = "Sums across a subgroup", "Gather of int64"
MESSAGES = {
    faulty.crashes: "the driver crashed, with the status -9",
    faulty.rejects: "vkCreateShaderModule failed with VkErrorInitializationFailed",
    faulty.hangs: "the driver hung for 20 s",
}


def wear(monkeypatch, disguise, fault=None, *capabilities):
    disguise.wear(monkeypatch)
    monkeypatch.setattr(worker, "serve", partial(faulty.serve_as, disguise, fault, capabilities))


@pytest.fixture
def with_fault(use_driver, monkeypatch):
    """Leaves two quick checks, of which the first shuffles."""
    use_driver(LAVAPIPE, validate=False)
    monkeypatch.setattr(report, "CHECKS", [check for check in CHECKS if check.name in (SUMS, GATHER)])
    return partial(wear, monkeypatch, CARD)


def test_no_family_goes_unchecked(use_driver, monkeypatch):
    use_driver(LAVAPIPE_26, validate=False)
    CARD.wear(monkeypatch)
    device, unchecked = devices()[0], set(FAMILIES)
    for check in CHECKS:
        compilation = compilation_of(check, check.problem(np.random.default_rng(0)), device)
        unchecked -= set(families_in(compilation.advance("select-kernels")))
    assert not unchecked, "add a row to CHECKS that gets such a kernel"


@pytest.mark.models
def test_a_sound_driver_passes(each_driver, monkeypatch):
    if each_driver.disguise:
        wear(monkeypatch, each_driver.disguise)
    found = command("check-device", "--json").json()
    assert found["passed"] and len(found["results"]) == len(CHECKS)


@pytest.mark.models
@pytest.mark.parametrize("vendor", [0x10DE, 0x5143, 0x106B])
def test_each_vendors_kernels_pass(vendor, matrix_driver, monkeypatch):
    wear(monkeypatch, Disguise(vendor=vendor, varies_subgroups=False))
    assert "FAILED" not in command("check-device").succeeded()


def test_wrong_results_name_the_feature_and_pass_without_it(with_fault):
    with_fault(faulty.miscompiles, faulty.SHUFFLE)
    outcome = command("check-device")
    assert outcome.status == 1
    assert "FAILED: 3 of 3 elements are wrong. It passes without subgroup_shuffle" in outcome.stdout
    assert "Families passed: general\nFamilies failed: rows\nFamilies unused: " in outcome.stdout
    assert "Set PIPELINE_DISABLE_FEATURES=subgroup_shuffle," in outcome.stderr
    mended = command("check-device", "--disable-feature", "subgroup_shuffle", "--json")
    assert mended.json()["device"]["disabled"] == ["subgroup_shuffle"]
    for text in (outcome.stdout, mended.stdout):
        assert not {getpass.getuser(), socket.gethostname()} & set(text.replace('"', " ").split())
        assert "/" not in text


@pytest.mark.parametrize("fault", repeats(MESSAGES, quick=[faulty.rejects]))
def test_it_outlives_a_driver_that_cannot_take_a_shader(with_fault, fault, monkeypatch):
    if fault is faulty.hangs:
        monkeypatch.setattr(worker, "PATIENCE_SECONDS", 20)
    with_fault(fault, faulty.SHUFFLE)
    outcome = command("check-device", "--json")
    found = json.loads(outcome.stdout)
    assert (outcome.status, found["passed"], found["disable"]) == (1, False, ["subgroup_shuffle"])
    assert [(result["name"], result["fault"]) for result in found["results"]] == [
        (SUMS, MESSAGES[fault]),
        (GATHER, ""),
    ]


@pytest.mark.models
def test_it_finds_two_features_that_must_both_go(with_fault):
    with_fault(faulty.rejects, faulty.SHUFFLE, faulty.PRESERVES_INFINITY)
    found = json.loads(command("check-device", "--json").stdout)
    assert [result["disable"] for result in found["results"]] == [
        ["preserve_infinity", "subgroup_shuffle"],
        ["preserve_infinity"],
    ]


@pytest.mark.models
def test_it_blames_no_feature_for_a_fault_in_every_shader(with_fault):
    with_fault(faulty.rejects, faulty.SHADER)
    outcome = command("check-device")
    assert outcome.stdout.count("No feature is to blame") == 2
    assert "try another driver" in outcome.stderr and "Set " not in outcome.stderr


@pytest.mark.models
def test_it_needs_no_extra():
    script = "import sys, pipeline._tools.device_check.report; print(*sys.modules)"
    assert not {"gguf", "onnx", "safetensors", "tokenizers", "torch"} & set(
        run(sys.executable, "-c", script).split()
    )
