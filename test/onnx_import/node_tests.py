"""Runs the node tests of the onnx package, each in a process of its own: `make test-onnx-nodes`.

A test passes, or is refused with one of our errors. Anything else is a fault, and fails the command.
Many tests feed an axis as a graph input, which a compiler of static ranks has to refuse. Those run a second
time with that input as an initializer, as real models have it. A size that has no bound is given one.
A few expect rounding errors larger than their own bound. They are held to that bound against a second
answer: that of ONNX Runtime, or of onnx's reference evaluator on the graph as it is or in f64.
Those that expect the random numbers of numpy's generator are held only to their shapes and types.
"""

import argparse
import collections
import contextlib
import os
import re
import sys
import warnings
from dataclasses import replace
from functools import cache

import ml_dtypes
import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import pipeline
from onnx_import.graphs import run_onnx_runtime
from onnx_import.isolation import CRASHED, in_a_process
from pipeline._frontends.common.operands import RunTimeOperandError
from pipeline_errors import CompileError, ModelError
from support.strict import import_strictly

PASSED, PASSED_WITH_CONSTANTS, REFUSED = "passed", "passed with constant shapes", "refused"
PASSED_SECOND_ANSWER = "passed against a second answer"
PASSED_BUT_RANDOM = "passed in shape and type, with other random numbers"
WRONG = "WRONG"
RANDOM = r"^test_(bernoulli|training_dropout(?!_zero_ratio))"
QUANTIZED = r"^test_((dynamic|de)?quantizelinear|qlinear|matmulinteger|convinteger)(?!.*_expanded)"


@cache
def load_cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check_case(case, device=None, constants=()):
    """Asserts that every output is right. `constants` names the inputs to turn into initializers."""
    for inputs, expected in case.data_sets:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        feeds = {
            declared.name: as_array(value) for declared, value in zip(model.graph.input, inputs, strict=True)
        }
        for name in constants:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(feeds.pop(name)), name))
        shapes = [
            {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray | np.generic)}
        ]
        arrays = map(as_array, (*feeds.values(), *expected))
        bound = 1 + max(size for x in arrays for size in (1, *getattr(x, "shape", ())))
        if device == "reference":
            source = import_strictly(model, shapes=shapes, bounds=bound)
        else:
            source = pipeline.compile(model, shapes=shapes, bounds=bound)
        results = pipeline.load(source, device=device)(*map(np.asarray, feeds.values()))
        for actual, wanted in zip(
            results if isinstance(results, tuple) else [results], expected, strict=True
        ):
            check_output(actual, np.asarray(as_array(wanted)), case)


def check_output(actual, expected, case):
    """By the rule of onnx's own runner, which allows bf16 two units in the last place."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if re.match(RANDOM, case.name):
        return
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    rtol = max(case.rtol, 2**-6) if expected.dtype == ml_dtypes.bfloat16 else case.rtol
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol)


def second_answers(case):
    ((inputs, expected),) = case.data_sets
    feeds = {declared.name: as_array(x) for declared, x in zip(case.model.graph.input, inputs, strict=True)}
    dtype, evaluator = as_array(expected[0]).dtype, ReferenceEvaluator(case.model)
    if dtype.kind == "f":
        yield evaluator.run(None, feeds)
    if dtype == np.float16:
        yield run_onnx_runtime(case.model, feeds)
    if dtype == np.float32:
        doubles = {name: x.astype(np.float64) if x.dtype == dtype else x for name, x in feeds.items()}
        yield [result.astype(dtype) for result in evaluator.run(None, doubles)]


def matches_second_answer(case, device, constants):
    for answer in second_answers(case):
        with contextlib.suppress(AssertionError):
            check_case(replace(case, data_sets=[(case.data_sets[0][0], answer)]), device, constants)
            return True
    return False


def judge(case, device):
    constants, inputs = [], [declared.name for declared in case.model.graph.input]
    ports = case.model.graph.input[1:]
    integers = [port.name for port in ports if port.type.tensor_type.elem_type == onnx.TensorProto.INT64]
    while True:
        try:
            check_case(case, device, constants)
        except RunTimeOperandError as error:
            # The first input is the data: with that constant, the device would have nothing to compute.
            named = [
                name for name in inputs[1:] or inputs if name not in constants and f"'{name}'" in str(error)
            ]
            if not named:
                return REFUSED, str(error)
            constants.append(named[-1])
        except CompileError as error:
            # Not every op takes a size that is measured.
            if not (sizes := [name for name in integers if name not in constants]):
                return REFUSED, str(error)
            constants += sizes
        except ModelError as error:
            return REFUSED, str(error)
        except AssertionError as error:
            return (
                (PASSED_SECOND_ANSWER, "")
                if matches_second_answer(case, device, constants)
                else (WRONG, str(error))
            )
        else:
            if re.match(RANDOM, case.name):
                return PASSED_BUT_RANDOM, ""
            return PASSED_WITH_CONSTANTS if constants else PASSED, ""


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the tests' names")
    parser.add_argument("--device", help="an index, a name, or 'reference'")
    options = parser.parse_args()
    os.nice(5)
    cases = {name: case for name, case in load_cases().items() if re.search(options.pattern, name)}
    # Loads the compiler once, before the forks.
    pipeline.compile(load_cases()["test_softmax_example"].model, target="portable")
    check_case(load_cases()["test_softmax_example"], "reference")
    counts = collections.Counter()
    for name, case in sorted(cases.items()):
        outcome, reason = in_a_process(judge, case, options.device)
        counts[outcome] += 1
        print(f"{name}: {outcome}" + (f": {' '.join(reason.split())[:300]}" if reason else ""), flush=True)
    for outcome, count in counts.most_common():
        print(f"{count} of {len(cases)} {outcome}")
    return int(bool(counts[WRONG] or counts[CRASHED]))


if __name__ == "__main__":
    sys.exit(main())
