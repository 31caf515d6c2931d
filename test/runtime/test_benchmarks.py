"""The benchmarks' own checks and reports. The peers are not installed for the tests."""

import json
import os
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import chart, gpu, overhead, variants
from benchmarks.engines import ort, ours
from benchmarks.linear import OUR_TOLERANCE
from benchmarks.problem import SCHEMES, Linear
from benchmarks.publish import publish
from benchmarks.table import Table
from benchmarks.trial import Engine, TrialSettings, measure, relative_error
from pipeline._tools.tuning.case import Candidate, Case
from pipeline.runtime import Device
from support.handmade import BIAS, biased, program
from support.tools import ROOT

QUICK = TrialSettings(is_software=True, seconds=0, timeout=None)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_expected_result_is_onnx_runtimes_and_ours(driver, scheme):
    linear = Linear.of(scheme, 3, 70, 5)
    for run in (ours.linear(linear), ort.linear(linear, webgpu=False)):
        assert relative_error(run(), linear.expected()) <= OUR_TOLERANCE


@pytest.mark.parametrize(
    ("prepare", "failure"),
    [
        (partial(partial, np.zeros, 4), "wrong result: relative error 1"),
        (partial(partial, np.full, 4, np.nan), "wrong result: relative error nan"),
        (partial(partial, np.ones, 4), "fell back to the CPU"),
        (partial(int, "x"), "ValueError: invalid literal"),
        (partial(os._exit, 3), "crashed with status 3"),
    ],
)
def test_an_engine_that_fails_gets_no_time(monkeypatch, prepare, failure):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    outcome = measure(Engine("peer", prepare, 1e-2), np.ones(4), QUICK)
    assert outcome.milliseconds is None
    assert outcome.failure.startswith(failure)


def test_a_flat_grid_idles_in_its_last_workgroup_only(driver):
    table = variants.grids([(5, 16, 333)], QUICK)
    assert not table.failed
    # 2 × 84 tiles, and in two dimensions 8 × 88.
    assert (table.rows[0]["idle, linear"], table.rows[0]["idle, 2-D"]) == ("24 of 192", "536 of 704")


def test_the_other_comparisons_give_right_results(driver):
    for table in (variants.indices([(4, 32, 24)], QUICK), overhead.run(QUICK)):
        assert table.rows and not table.failed and not table.notes


def test_the_chart_scales_bars_by_speed_and_keeps_names_as_text():
    row = {"linear": "<w8>", "pipeline": 1.0, "ORT WebGPU": 4.0, "ncnn": None, "ggml": 8.0, "speed-up": 4.0}
    svg = ElementTree.fromstring(ElementTree.tostring(chart.draw([row])))
    widths = [int(bar.get("width")) for bar in svg.findall("{*}rect")[-3:]]
    assert widths == [widths[0], widths[0] // 4, widths[0] // 8]
    assert "<w8>" in [text.text for text in svg.findall("{*}text")]


def test_publishing_replaces_only_the_figures(tmp_path):
    page, results = tmp_path / "performance.md", tmp_path / "results.json"
    page.write_bytes(original := (ROOT / "docs/performance.md").read_bytes())
    row = {"linear": "w8", "pipeline": 1.0, "ORT WebGPU": 4.0, "ncnn": None, "ggml": None, "speed-up": 4.0}
    for machine in ("an abacus", "a slide rule"):
        table = {"title": "Linear", "rows": [row]}
        results.write_text(json.dumps({"machine": machine, "statistic": "median", "linear": table}))
        publish(results, page)
    text = page.read_bytes()
    assert b"a slide rule" in text and b"an abacus" not in text
    assert text.startswith(original[:100]) and text.endswith(original[-100:])
    assert ElementTree.parse(tmp_path / "linear.svg").getroot().tag.endswith("svg")


def test_the_quantizers_table_is_published_alone(tmp_path):
    page, results = tmp_path / "performance.md", tmp_path / "results.json"
    page.write_bytes(original := (ROOT / "docs/performance.md").read_bytes())
    table = {"title": "Errors", "rows": [{"model": "a napkin"}]}
    results.write_text(json.dumps({"machine": "an abacus", "statistic": "median", "quantizers": table}))
    publish(results, page)
    figures, rest = page.read_bytes().split(b"\n## Quantizers")
    assert original.startswith(figures) and b"a napkin" in rest


@pytest.mark.parametrize(("bias", "right"), [(BIAS[:4], 1), (BIAS[1:5], 0)])
def test_the_gpu_check_compares_with_the_expected_result(driver, bias, right):
    x, table = np.arange(4, dtype=np.int32), Table("Results")
    variant = Candidate({}, lambda: program(biased()))
    case = Case("biased", (variant,), (x.tobytes(),), 0.0, expected=((x + bias).tobytes(),))
    gpu.run_case(case, Device(), 0, table)
    assert (table.rows[0]["right"], table.failed) == (right, not right)
