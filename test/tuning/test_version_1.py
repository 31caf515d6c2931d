"""Every release must follow this tuning file of the first format, which must never be written again."""

import json
from pathlib import Path

import pytest

import pipeline
from pipeline_ir.attributes import CONFIG
from pipeline_ir.traversal import functions_by_name
from pipeline_kernels._kernels.selection import configs_of
from support.cases import CASES
from support.drivers import LAVAPIPE

FILE = Path(__file__).with_name("version_1.json")
WINNERS = {
    result["problem"].split()[0]: result["winner"] for result in json.loads(FILE.read_text())["results"]
}


def choices(source, tuning):
    functions = functions_by_name(pipeline.lower(source, "dispatches", target="software", tuning=tuning))
    configs = (configs_of(function)[0].fields() for function in functions.values() if CONFIG.is_on(function))
    (linear,) = (fields for fields in configs if "columns" in fields)
    return {name: linear[name] for name in ("variant", "rows", "columns", "workgroup")}


@pytest.mark.parametrize("name", ["linear_w4", "linear_w8a8"])
def test_the_winners_of_format_version_1_are_used(name, use_driver):
    use_driver(LAVAPIPE)
    case = CASES[name]
    assert choices(case.path, FILE).items() <= WINNERS[name].items()
    assert choices(case.path, FILE) != choices(case.path, False)
    artifact = pipeline.compile(case.path, target="software", tuning=FILE)
    case.check(pipeline.load(artifact)(*case.arrays("inputs")))
