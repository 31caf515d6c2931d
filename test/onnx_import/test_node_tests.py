"""The quantized node tests of the onnx package, whose scales are graph inputs."""

import re

from onnx_import import node_tests


def test_every_quantized_node_test_passes(driver):
    cases = [case for name, case in node_tests.load_cases().items() if re.search(node_tests.QUANTIZED, name)]
    assert len(cases) >= 43
    outcomes = {case.name: node_tests.judge(case, device=None) for case in cases}
    assert {name: each for name, each in outcomes.items() if each[0] != node_tests.PASSED} == {}
