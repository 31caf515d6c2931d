"""The candidate kernels of an artifact's problems, for one target."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from torch_mlir import ir

import pipeline_kernels
from pipeline._artifact import Artifact
from pipeline._artifact.dtypes import ITEM_SIZES, numpy_dtype
from pipeline._artifact.manifest import Dispatch, EntryPoint, Manifest, TensorInfo
from pipeline._driver.assemble import isolate_dispatch
from pipeline._runtime.arrays import Array
from pipeline._runtime.tuning_file import Config
from pipeline._tools.report.outline import outline
from pipeline._tools.tuning.case import Candidate, Case
from pipeline_errors import ArtifactError, CompileError
from pipeline_ir.context import create_context, describe_error

# A prime, so that no two rows or tiles of an operand are alike.
_PERIOD = 4099
_TOLERANCE = 1e-4
# Where operands or results are rounded to 16 bits or fewer, two right kernels differ by that rounding.
_ROUNDED_TOLERANCE = 4e-3
# A loop counts for at most so many steps, since the bound of one that the data ends says little.
_MOST_STEPS = 256


def tuning_cases(manifest: Manifest, options: pipeline_kernels.KernelOptions) -> tuple[list[Case], list[str]]:
    """The cases, and why any problem has none. A case's candidates are compiled when they are built."""
    if not manifest.problems:
        return [], []
    options = replace(options, precision=manifest.precision)
    try:
        module = pipeline_kernels.read_problems(manifest.problems, create_context())
    except ir.MLIRError as error:
        raise ArtifactError(
            f"the artifact's tuning problems are not valid: {describe_error(error)}"
        ) from None
    except CompileError as error:
        raise ArtifactError(f"the artifact's tuning problems are not valid: {error}") from None
    weights: Counter[str] = Counter()
    for dispatch, runs in chain.from_iterable(map(_with_runs, manifest.entry_points)):
        weights[dispatch.problem] += runs * (dispatch.flops + dispatch.bytes_moved)
    cases, refusals = [], []
    for problem in pipeline_kernels.tuning_problems(module, options):
        build = partial(_candidate, module, problem.dispatch, problem.sample, options)
        try:
            (entry,) = build(problem.candidates[0]).manifest.entry_points
        except CompileError as error:
            refusals.append(f"{problem.key} cannot be timed alone: {error}")
            continue
        is_rounded = options.precision != "f32" or any(map(_is_narrow_float, entry.outputs))
        cases.append(
            Case(
                problem.key,
                tuple(
                    Candidate(config, partial(_taking_bits, build, config)) for config in problem.candidates
                ),
                tuple(_pattern(tensor, seed) for seed, tensor in enumerate(entry.inputs)),
                _ROUNDED_TOLERANCE if is_rounded else _TOLERANCE,
                weights[problem.key],
            )
        )
    return cases, refusals


def _with_runs(entry: EntryPoint) -> Iterator[tuple[Dispatch, int]]:
    """Each dispatch, and about how often the largest call runs it."""
    steps: list[int] = []
    for depth, step in outline(entry):
        del steps[depth:]
        if isinstance(step, int):
            yield entry.dispatches[step], math.prod(steps)
        else:
            steps.append(min(max(step.most, 1), _MOST_STEPS))


def _candidate(
    module: ir.Module,
    dispatch: str,
    sizes: tuple[int, ...],
    options: pipeline_kernels.KernelOptions,
    config: Config,
) -> Artifact:
    return isolate_dispatch(
        module, dispatch, replace(options, tuning={"*": config}), sizes, with_weights=False
    )


def _taking_bits(build: Callable[[Config], Artifact], config: Config) -> Artifact:
    """With inputs that are only bits to the runtime, a device needs no ml_dtypes to time 4-bit weights."""
    artifact = build(config)
    (entry,) = artifact.manifest.entry_points
    inputs = tuple(replace(tensor, dtype=f"uint{8 * ITEM_SIZES[tensor.dtype]}") for tensor in entry.inputs)
    manifest = replace(artifact.manifest, entry_points=(replace(entry, inputs=inputs),), problems="")
    return Artifact(manifest, artifact.shaders, artifact.data)


def _is_narrow_float(tensor: TensorInfo) -> bool:
    return "float" in tensor.dtype and ITEM_SIZES[tensor.dtype] <= 2


def _pattern(tensor: TensorInfo, seed: int) -> bytes:
    """Values that suit any role: a float may be a scale, and a wide integer may be an index."""
    random = np.random.default_rng(seed)
    values: Array
    if tensor.dtype == "float4_e2m1fn":
        values = random.uniform(-6, 6, _PERIOD)
    elif "float" in tensor.dtype:
        values = np.exp2(random.uniform(-8, 0, _PERIOD))
    elif tensor.dtype == "bool" or ITEM_SIZES[tensor.dtype] >= 4:
        values = random.integers(0, 2, _PERIOD)
    else:
        # Narrowing wraps, so this covers the type's range.
        values = random.integers(0, 1 << 16, _PERIOD)
    return values.astype(numpy_dtype(tensor.dtype)).tobytes()
