"""The quantized node tests of the onnx package, whose scales are graph inputs."""

import importlib
import pkgutil
import re

from onnx.backend.test.case import node

from onnx_import import node_tests


def quantized_cases():
    """Importing a module makes its cases, which for all of them takes longer than this test."""
    for module in pkgutil.iter_modules(node.__path__):
        if re.search("quantize|qlinear|integer", module.name):
            importlib.import_module(f"{node.__name__}.{module.name}")
    return [case for case in node._NodeTestCases if re.search(node_tests.QUANTIZED, case.name)]


def test_every_quantized_node_test_passes(driver):
    cases = quantized_cases()
    assert len(cases) >= 43
    outcomes = {case.name: node_tests.judge(case, device=None) for case in cases}
    assert {name: outcome for name, outcome in outcomes.items() if outcome[0] != node_tests.PASSED} == {}
