"""Evaluates an entry point's size formulas, which gives the shapes and grids of one call."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from pipeline._artifact.manifest import Dispatch, EntryPoint, TensorInfo
from pipeline_errors import ArtifactError, InputError

OPS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda left, right: left // right if right else 0,
    "minimum": min,
    "maximum": max,
}
# How far to search from a size. An image model may need a multiple of 32, 64 or more.
_MOST_STEPS = 128


class Sized(NamedTuple):
    """`entry` has no ranges left, and only the dispatches that run."""

    entry: EntryPoint
    # The position of each of those among all the dispatches, and the value of each size word.
    positions: list[int]
    words: list[int]


def misfit(tensor: TensorInfo, shape: tuple[int, ...]) -> str | None:
    """None if the input may have this shape. Else the reason, which is empty unless it is about a range."""
    ranges = {range_.axis: range_ for range_ in tensor.ranges}
    pairs = list(enumerate(zip(shape, tensor.shape, strict=False)))
    if len(shape) != len(tensor.shape) or any(
        size != most for axis, (size, most) in pairs if axis not in ranges
    ):
        return ""
    for axis, (size, most) in pairs:
        if axis in ranges and not ranges[axis].least <= size <= most:
            return f"{ranges[axis].name} is {size}, outside its range of {ranges[axis].least}..{most}"
    return None


def at_sizes(
    entry: EntryPoint, shapes: Sequence[tuple[int, ...]], measured: Mapping[int, int] | None = None
) -> Sized:
    """Takes what `evaluate` does. `measured` has at least the sizes that the results' shapes depend on."""
    if not entry.formulas:
        return Sized(entry, list(range(len(entry.dispatches))), [])
    values = evaluate(entry, shapes, measured)
    running = running_dispatches(entry, range(len(entry.dispatches)), values)
    inputs, outputs = (
        tuple(sized_tensor(tensor, values) for tensor in tensors) for tensors in (entry.inputs, entry.outputs)
    )
    sized = replace(entry, inputs=inputs, outputs=outputs, dispatches=tuple(running.values()))
    return Sized(sized, list(running), size_words(entry, values))


def evaluate(
    entry: EntryPoint, shapes: Sequence[tuple[int, ...]], measured: Mapping[int, int] | None = None
) -> list[int]:
    """The value of each formula. `measured` has the sizes that are measured so far, by serial number.

    Each shape has already passed `misfit`. This checks that they agree with each other.
    """
    values = _evaluate(entry, shapes, measured or {})
    _check_agreement(entry, shapes, values)
    return values


def size_words(entry: EntryPoint, values: Sequence[int]) -> list[int]:
    words = [values[word.formula] for word in entry.sizes]
    _within([word + (1 << 31) for word in words], [(3 << 31) - 1] * len(words))
    return words


def sized_tensor(tensor: TensorInfo, values: Sequence[int]) -> TensorInfo:
    return replace(tensor, shape=_within(_valid_shape(tensor, values), tensor.shape), ranges=())


def running_dispatches(entry: EntryPoint, positions: range, values: Sequence[int]) -> dict[int, Dispatch]:
    """Those at these positions that are not skipped, with the grid and the work of this call."""
    running, waits = {}, False
    for position in positions:
        dispatch = entry.dispatches[position]
        waits |= dispatch.barrier
        live = [values[formula] for formula in dispatch.live_grid]
        if entry.controls:
            # A size may break a condition that only the device checks. That check's message is the error.
            live = [max(size, 0) for size in live]
        if all(_within(live, dispatch.grid[: len(live)])):
            running[position] = _with_grid(dispatch, live or dispatch.grid, values, waits)
            waits = False
    return running


def shapes_toward(entry: EntryPoint, fraction: float) -> list[tuple[int, ...]]:
    """Input shapes that meet the entry point's conditions, each range as near as it can be to a goal.

    The goal is its least size for a fraction of 0, and its largest for 1.
    """
    least = {
        (n, range_.axis): range_.least for n, tensor in enumerate(entry.inputs) for range_ in tensor.ranges
    }
    axes = [(formula.left, formula.right) for formula in entry.formulas if formula.op == "axis"]
    spans = {(n, axis): range(least.get((n, axis), 0), entry.inputs[n].shape[axis] + 1) for n, axis in axes}
    # Axes with equal ranges get different middle sizes, so that mixing two up shows.
    stagger = 1 if 0 < fraction < 1 else 0
    goals = {
        place: _clamp(span[round(fraction * (len(span) - 1))] + stagger * (number % 3), span, stagger)
        for number, (place, span) in enumerate(spans.items())
    }
    # Move all the sizes together until the conditions hold. Then move each back toward its goal.
    steps = [sign * step for step in range(_MOST_STEPS) for sign in (-1, 1)]
    moves = chain(
        ({place: _clamp(goal + step, spans[place]) for place, goal in goals.items()} for step in steps),
        ({place: _clamp(span[-1] >> bits, span) for place, span in spans.items()} for bits in range(9)),
    )
    sizes = next((sizes for sizes in moves if not _refusal(entry, sizes)), None)
    if sizes is None:
        refusal = _refusal(entry, goals)
        raise InputError(f"found no sizes to make inputs up for: {refusal}. Give some with --inputs")
    for place, goal in goals.items():
        nearer = range(goal, sizes[place], 1 if goal < sizes[place] else -1)[:_MOST_STEPS]
        sizes = next((moved for size in nearer if not _refusal(entry, moved := sizes | {place: size})), sizes)
    return _shapes(entry, sizes)


def _clamp(size: int, span: range, margin: int = 0) -> int:
    return max(min(size, span[-1] - margin), span[0])


def _shapes(entry: EntryPoint, sizes: Mapping[tuple[int, int], int]) -> list[tuple[int, ...]]:
    """`sizes` has the axes that formulas read, by input and axis. The others follow from them."""
    given = [
        [sizes.get((number, axis), size) for axis, size in enumerate(tensor.shape)]
        for number, tensor in enumerate(entry.inputs)
    ]
    values = _evaluate(entry, given, {})
    shapes = [_valid_shape(tensor, values) for tensor in entry.inputs]
    for tensor, shape in zip(entry.inputs, shapes, strict=True):
        if problem := misfit(tensor, shape):
            raise InputError(problem)
    _check_agreement(entry, shapes, values)
    return shapes


def _refusal(entry: EntryPoint, sizes: Mapping[tuple[int, int], int]) -> InputError | None:
    try:
        _shapes(entry, sizes)
    except InputError as error:
        return error
    return None


def _evaluate(entry: EntryPoint, shapes: Sequence[Sequence[int]], measured: Mapping[int, int]) -> list[int]:
    values: list[int] = []
    for formula in entry.formulas:
        if formula.op in OPS:
            value = OPS[formula.op](values[formula.left], values[formula.right])
        elif formula.op == "measured":
            (value,) = _within([measured.get(formula.left, 0)], [formula.right])
        else:
            value = shapes[formula.left][formula.right] if formula.op == "axis" else formula.left
        if not -(1 << 63) <= value < 1 << 63:
            raise ArtifactError("the artifact is damaged: a size overflows")
        values.append(value)
    return values


def _check_agreement(entry: EntryPoint, shapes: Sequence[tuple[int, ...]], values: list[int]) -> None:
    for tensor, shape in zip(entry.inputs, shapes, strict=True):
        for range_ in tensor.ranges:
            if shape[range_.axis] == values[range_.formula]:
                continue
            raise InputError(
                f"input {tensor.name!r} has a size of {shape[range_.axis]} along axis {range_.axis}, but "
                f"that is {range_.name} ({range_.least}..{tensor.shape[range_.axis]}), which the other sizes "
                f"make {values[range_.formula]}"
            )
    for condition in (condition for condition in entry.conditions if values[condition.formula]):
        given = ", ".join(
            f"{tensor.name} {list(shape)}"
            for tensor, shape in zip(entry.inputs, shapes, strict=True)
            if tensor.ranges
        )
        raise InputError(f"{condition.message}. The call has {given}")


def _valid_shape(tensor: TensorInfo, values: Sequence[int]) -> tuple[int, ...]:
    valid = {range_.axis: values[range_.formula] for range_ in tensor.ranges}
    return tuple(valid.get(axis, size) for axis, size in enumerate(tensor.shape))


def _with_grid(dispatch: Dispatch, grid: Sequence[int], values: Sequence[int], waits: bool) -> Dispatch:
    work = zip(
        [values[formula] for formula in dispatch.live_work],
        (dispatch.flops, dispatch.bytes_moved),
        strict=False,
    )
    flops, moved = [max(min(amounts), 0) for amounts in work] or (dispatch.flops, dispatch.bytes_moved)
    x, y, z = grid
    return replace(dispatch, grid=(x, y, z), barrier=waits, flops=flops, bytes_moved=moved)


def _within(sizes: Sequence[int], limits: Sequence[int]) -> tuple[int, ...]:
    if not all(0 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
        raise ArtifactError("the artifact is damaged: a size is past its limit")
    return tuple(sizes)
