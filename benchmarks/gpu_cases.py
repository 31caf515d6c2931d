"""The programs that `benchmarks.gpu` runs. This half needs the compiler."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pipeline
from benchmarks.engines.ours import linear_source
from benchmarks.linear import OUR_TOLERANCE
from benchmarks.problem import SCHEMES, Array, Linear
from benchmarks.variants import compile_with
from pipeline._driver.assemble import ceiling_artifact
from pipeline._driver.options import AnyTarget, Options
from pipeline._driver.targets import kernel_options
from pipeline._tools.tuning.candidates import tuning_cases
from pipeline._tools.tuning.case import Candidate, Case

_RAGGED_SHAPES = ((1, 1000, 333), (37, 200, 45), (130, 160, 140))
_MODELS = ("mlp_int8", "unet_int8", "dlrm_offsets", "tiny_w8", "tiny_w4", "tiny_8da4w")


def all_cases(target: AnyTarget, size: int) -> list[Case]:
    return [*_ceilings(target), *_large_linears(target, size), *_linears(target), *_programs(target)]


def _ceilings(target: AnyTarget) -> Iterator[Case]:
    both = ceiling_artifact(kernel_options(Options(target=target, tuning=False)))
    for entry in both.manifest.entry_points:
        build = partial(
            pipeline.Artifact, replace(both.manifest, entry_points=(entry,)), both.shaders, both.data
        )
        yield Case(f"ceiling {entry.name}", (Candidate({}, build),), (b"",) * len(entry.inputs), 0.0)


def _large_linears(target: AnyTarget, size: int) -> Iterator[Case]:
    """These travel without weights, so their candidates are checked against the default."""
    for linear in (
        Linear("w4", 1, size, size),
        Linear("w8", 1, size, size),
        Linear("w8a8", *[size // 4] * 3),
    ):
        yield replace(_tuning_case(linear, target), name=f"speed {linear}")


def _linears(target: AnyTarget) -> Iterator[Case]:
    """Every candidate configuration, against numpy."""
    for linear in (Linear.of(scheme, *shape) for scheme in SCHEMES for shape in _RAGGED_SHAPES):
        configs = [candidate.config for candidate in _tuning_case(linear, target).candidates]
        candidates = tuple(
            Candidate(config, partial(_configured, linear, config, target)) for config in configs
        )
        expected = linear.expected().astype(linear.x.dtype)
        yield Case(
            str(linear), candidates, (linear.x.tobytes(),), OUR_TOLERANCE, expected=(expected.tobytes(),)
        )


def _programs(target: AnyTarget) -> Iterator[Case]:
    import zoo
    from support.cases import CASES

    def case(
        name: str, source: Any, inputs: Sequence[Array], expected: Sequence[Array], bound: float
    ) -> Case:
        candidate = Candidate({}, partial(pipeline.compile, source, target=target, tuning=False))
        inputs_bytes, expected_bytes = (
            tuple(array.tobytes() for array in arrays) for arrays in (inputs, expected)
        )
        return Case(name, (candidate,), inputs_bytes, bound, expected=expected_bytes)

    for name, test_case in CASES.items():
        expected = test_case.arrays("expected")
        is_float_sum = name.startswith("linear") and expected[0].dtype.kind == "f"
        yield case(
            name, test_case.path, test_case.arrays("inputs"), expected, OUR_TOLERANCE if is_float_sum else 0.0
        )
    for sample in map(zoo.build, _MODELS):
        yield case(sample.name, sample.program, sample.inputs, [sample.expected], sample.bound)


def _tuning_case(linear: Linear, target: AnyTarget) -> Case:
    artifact = pipeline.compile(linear_source(replace(linear)), target=target, tuning=False)
    cases, refusals = tuning_cases(artifact.manifest, kernel_options(Options(target=target, tuning=False)))
    if len(cases) != 1:
        raise pipeline.UsageError(
            f"{linear} is too large for one dispatch on this target: lower --size. {' '.join(refusals)}"
        )
    return cases[0]


def _configured(linear: Linear, config: dict[str, Any], target: AnyTarget) -> pipeline.Artifact:
    return compile_with(linear, config, target).artifact()
