"""Handmade programs with loops, branches and measured sizes. Each `x` has four words."""

from dataclasses import replace

from pipeline._artifact.manifest import (
    Check,
    Control,
    Dispatch,
    EntryPoint,
    Formula,
    Range,
    SizeWord,
    TensorInfo,
)
from support.handmade import WEIGHTS, add, ints, slot

END = Control("end", 0)
_X, _N, _Y, _SPARE, _LEFT, _MINUS_ONE = slot(0, 4), slot(1, 1), slot(2, 4), slot(3, 4), slot(4, 1), slot(5, 1)


def with_steps(entry, *steps):
    """Each step is a dispatch or a control."""
    dispatches, controls = [], []
    for step in steps:
        if isinstance(step, Dispatch):
            dispatches.append(replace(step, name=f"add_{len(dispatches)}"))
        else:
            controls.append(replace(step, before=len(dispatches)))
    return replace(entry, dispatches=tuple(dispatches), controls=tuple(controls))


def copy(source, destination):
    return add(source, slot(1, 64, WEIGHTS), destination)


def _clear(span):
    return copy(slot(2, 64, WEIGHTS), span)


def _increase(total, amount):
    return add(total, amount, _SPARE), copy(_SPARE, total)


def _of_x_and_n(*formulas, **fields):
    inputs = (ints("x", _X), TensorInfo("n", (), "int32", _N))
    return EntryPoint("main", inputs, (ints("y", _Y),), (), formulas=formulas, **fields)


def repeating(outer=1, scale=1, total=_Y):
    """x * (1 + outer * (1 + scale * (len(steps) - 1))), by two nested repeats."""
    formulas = (
        Formula("axis", 1, 0),
        Formula("constant", 1),
        Formula("subtract", 0, 1),
        Formula("constant", scale),
        Formula("multiply", 2, 3),
        Formula("constant", outer),
    )
    steps = TensorInfo("steps", (255,), "int8", slot(1, 64), (Range(0, "steps", 0, 0),))
    entry = EntryPoint("main", (ints("x", _X), steps), (ints("y", total),), (), formulas=formulas)
    inner = (Control("repeat", 0, 4), *_increase(total, _X), END)
    return with_steps(entry, copy(_X, total), Control("repeat", 0, 5), *inner, *_increase(total, _X), END)


def counting_down(most=1000, total=_Y):
    """x * n, by a while. A negative n all but never ends."""
    entry = _of_x_and_n(Formula("constant", most), Formula("constant", -1), sizes=(SizeWord(_MINUS_ONE, 1),))
    loop = Control("while", 0, 0, _LEFT, f"the loop takes more than {most} steps")
    body = (*_increase(total, _X), *_increase(_LEFT, _MINUS_ONE))
    return with_steps(
        replace(entry, outputs=(ints("y", total),)), _clear(total), copy(_N, _LEFT), loop, *body, END
    )


def branching():
    """2 * x where n is 1, and x + BIAS where it is 0."""
    entry = _of_x_and_n(Formula("measured", 0, 1), Formula("constant", 1), Formula("subtract", 1, 0))
    then, otherwise = add(_X, _X, _Y), add(_X, slot(0, 4, WEIGHTS), _Y)
    repeats = (Control("repeat", 0, 0), then, END, Control("repeat", 0, 2), otherwise, END)
    return with_steps(entry, Control("measure", 0, 0, _N), *repeats)


def triangle():
    """x * (n + ... + 1) for n up to 100, by a while that measures the count of a repeat."""
    formulas = (Formula("constant", 100), Formula("constant", -1), Formula("measured", 7, 100))
    entry = _of_x_and_n(*formulas, sizes=(SizeWord(_MINUS_ONE, 1),))
    inner = (Control("measure", 0, 2, _LEFT), Control("repeat", 0, 2), *_increase(_Y, _X), END)
    loop = Control("while", 0, 0, _LEFT, "the loop takes more than 100 steps")
    return with_steps(entry, _clear(_Y), copy(_N, _LEFT), loop, *inner, *_increase(_LEFT, _MINUS_ONE), END)


def prefix():
    """(x + BIAS)[:n - 1], and the size word of n - 1, for n up to 5.

    A check ahead of the measure refuses any x[0] but 0. One after it refuses any `late` but 0.
    """
    formulas = (Formula("measured", 0, 5), Formula("constant", 1), Formula("subtract", 0, 1))
    size, count, late, early_flag, late_flag = (slot(index, 1) for index in range(6, 11))
    checks = (Check(early_flag, "x is refused"), Check(late_flag, "late is refused"))
    entry = _of_x_and_n(*formulas, sizes=(SizeWord(size, 2),), checks=checks)
    outputs = (replace(ints("y", _Y), ranges=(Range(0, "kept", 0, 2),)), ints("count", count))
    return with_steps(
        replace(entry, inputs=(*entry.inputs, TensorInfo("late", (), "int32", late)), outputs=outputs),
        copy(_X, early_flag),
        Control("measure", 0, 0, _N),
        replace(add(_X, slot(0, 4, WEIGHTS), _Y), live_grid=(2, 1, 1)),
        copy(size, count),
        copy(late, late_flag),
    )
