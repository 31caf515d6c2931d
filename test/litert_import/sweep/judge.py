"""Runs cases through LiteRT and through us, several to a model, and gives each a verdict."""

import traceback
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from litert_import import graphs
from litert_import.sweep.draw import Draw, Generator
from pipeline._runtime.base_model import as_list
from pipeline_errors import CompileError, PipelineError
from torch_sweep.isolation import one_by_one

# For each size that depends on the data.
_BOUND = 64


class Verdict(Enum):
    RIGHT = "right"
    REFUSED = "refused"
    # Or it crashed, or called a valid model or input invalid.
    WRONG = "wrong"
    INVALID = "LiteRT refuses"


class Outcome(NamedTuple):
    verdict: Verdict
    detail: str = ""


@dataclass(frozen=True)
class Case:
    generator: Generator
    seed: int

    def __str__(self):
        return f"{self.generator.op} {self.generator.build.__name__} {self.seed}"

    def add_to(self, graph):
        """Its outputs, and the ranges of its inputs."""
        draw = Draw(self.generator.op, self.seed, graph)
        outputs = self.generator.build(draw)
        return [outputs] if isinstance(outputs, graphs.Value) else list(outputs), draw.shapes


def expected_result(case):
    """LiteRT's outputs, or why it has none."""
    graph = graphs.Graph()
    try:
        model = graph.model(*case.add_to(graph)[0])
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return Outcome(Verdict.WRONG, f"its generator failed: {traceback.format_exc(-2)}")
    try:
        return graphs.oracle(_optimized(model) if case.generator.is_optimized else model, graph.feeds)
    except (RuntimeError, ValueError) as error:
        return Outcome(Verdict.INVALID, " ".join(str(error).split()))


def expected_results(cases):
    """By case, from another process: LiteRT's kernels abort on some operands."""
    results = one_by_one(expected_result, cases, lambda _: Outcome(Verdict.INVALID, "it aborts"))
    return dict(zip(cases, results, strict=True))


def _optimized(model):
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(model_content=model, experimental_op_resolver_type=resolver)


def judged(expected, device):
    """An outcome for each of the cases, which share one model unless that raises an error."""
    outcomes = {case: result for case, result in expected.items() if isinstance(result, Outcome)}
    valid = [case for case in expected if case not in outcomes]
    try:
        results = _results(valid, device) if valid else {}
    except Exception as error:  # noqa: BLE001 - a crash is a verdict
        failure = _failure(error)
    else:
        return outcomes | {case: _compared(case, results[case], expected[case]) for case in valid}
    if len(valid) == 1:
        return outcomes | {valid[0]: failure}
    for part in (valid[: len(valid) // 2], valid[len(valid) // 2 :]):
        outcomes |= judged({case: expected[case] for case in part}, device)
    return outcomes


def _results(cases, device):
    graph, outputs, shapes = graphs.Graph(), {}, {}
    for case in cases:
        outputs[case], own = case.add_to(graph)
        shapes |= own
    model = graph.model(*(value for values in outputs.values() for value in values))
    results = iter(
        as_list(graphs.loaded(model, device, shapes=shapes or None, bounds=_BOUND)(*graph.feeds.values()))
    )
    return {case: [next(results) for _ in values] for case, values in outputs.items()}


def _failure(error):
    if isinstance(error, CompileError):
        return Outcome(Verdict.REFUSED, " ".join(str(error).split()))
    is_raw = not isinstance(error, PipelineError)
    return Outcome(Verdict.WRONG, "".join(traceback.format_exception(error, limit=-4 * is_raw)).strip())


def _compared(case, actual, expected):
    tolerance = case.generator.tolerance
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            detail = f"output {position} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
            return Outcome(Verdict.WRONG, detail)
        if tolerance is not None and (differs := ~_are_close(ours, theirs, tolerance)).any():
            where = f"{differs.sum()} of {differs.size} elements of output {position}"
            return Outcome(Verdict.WRONG, f"{where} are {ours[differs][:5]}, not {theirs[differs][:5]}")
    return Outcome(Verdict.RIGHT)


def _are_close(ours, theirs, tolerance):
    if theirs.dtype.kind != "f":
        return np.asarray(ours == theirs)
    tolerance = tolerance and max(tolerance, 2 * float(np.finfo(theirs.dtype).eps))
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    magnitudes = np.abs(theirs[np.isfinite(theirs) & (theirs != 0)])
    typical = np.quantile(magnitudes, 0.75, method="nearest") if magnitudes.size else 0
    return np.asarray(np.isclose(ours, theirs, tolerance, tolerance * typical, equal_nan=True))
