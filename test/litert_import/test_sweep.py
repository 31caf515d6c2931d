"""A slice of `make test-litert-ops`."""

import pytest

from litert_import.sweep.cases import GENERATORS
from litert_import.sweep.judge import Case, Verdict, expected_result, expected_results, judged

# Beside those that the tests of whole networks run.
OPS = """
ARG_MAX BATCH_TO_SPACE_ND CAST DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE GATHER L2_POOL_2D MIRROR_PAD ONE_HOT PADV2
SELECT SPACE_TO_BATCH_ND SPLIT_V STRIDED_SLICE
"""


def test_one_case_of_each_of_many_ops_in_one_model(driver):
    cases = [Case(generator, 2) for generator in GENERATORS if generator.op in OPS.split()]
    outcomes = judged({case: expected_result(case) for case in cases}, "vulkan")
    assert {case.generator.op for case in outcomes} == set(OPS.split())
    assert not {str(case): found for case, found in outcomes.items() if found.verdict != Verdict.RIGHT}


@pytest.mark.models
@pytest.mark.parametrize("op", sorted({generator.op for generator in GENERATORS}))
def test_no_case_is_wrong(driver, op):
    cases = [Case(generator, seed) for generator in GENERATORS if generator.op == op for seed in range(4)]
    outcomes = judged(expected_results(cases), "vulkan")
    assert not {str(case): found for case, found in outcomes.items() if found.verdict == Verdict.WRONG}
