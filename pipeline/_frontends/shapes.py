"""Giving a model's dynamic dimensions the sizes, or the ranges, that the user asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from pipeline_errors import UsageError
from pipeline_ir.sizes import Symbol


@dataclass(frozen=True)
class Dimension:
    """A key of `Shapes` that is the model's own name for a dimension, where the others name inputs."""

    name: str


# Under an input's name is a size or a `(least, most)` pair for each axis, and under a `Dimension` just one.
Shapes = Mapping[Any, Any]
# Each dimension is a size, or the name of a symbol. Dimensions of one name are equal, except for ANONYMOUS.
Declared = Mapping[str, Sequence[int | str]]
ANONYMOUS = "?"
Bounds = tuple[int, int]


def bounds_of(size: Any, flag: str) -> Bounds:
    pair = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(pair) != 2 or not all(isinstance(each, Integral) for each in pair):
        raise UsageError(f"{flag}: a size is a whole number or a pair (least, most), not {size!r}")
    if not 0 <= pair[0] <= pair[1]:
        raise UsageError(f"{flag}: {_format([size])} is {'negative' if pair[0] < 0 else 'an empty range'}")
    return int(pair[0]), int(pair[1])


def fix_shapes(
    declared: Declared, given: Shapes, defaults: Mapping[str, Bounds] | None = None
) -> dict[str, tuple[int, ...]]:
    """The shape of every input, with a `Size` for each range. `defaults` serve for names that get no other.

    One input's shape also fixes the others that share its symbols.
    """
    # A dimension is known by its name, or else by its input and axis.
    keys = {
        name: [(name, axis) if each == ANONYMOUS else each for axis, each in enumerate(shape)]
        for name, shape in declared.items()
    }
    found: dict[Any, Bounds] = {}
    for key, sizes in given.items():
        flag, dimensions = _dimensions_of(key, sizes, keys, declared)
        for dimension, size in zip(dimensions, [sizes] if isinstance(key, Dimension) else sizes, strict=True):
            if found.setdefault(dimension, bounds := bounds_of(size, flag)) != bounds:
                name = dimension if isinstance(dimension, str) else f"axis {dimension[1]}"
                new, old = _format([bounds]), _format([found[dimension]])
                raise UsageError(f"{flag} makes {name} {new}, but it is already {old}")
    found = {**(defaults or {}), **found}
    _check_all_given(declared, keys, found)
    symbols: dict[Any, Any] = {}
    for key in (key for shape in keys.values() for key in shape if key not in symbols):
        name = key if isinstance(key, str) else "" if isinstance(key, int) else f"{key[0]}.shape[{key[1]}]"
        symbols[key] = Symbol(len(symbols), name, *found[key]).size if name else key
    return {name: tuple(symbols[key] for key in shape) for name, shape in keys.items()}


def _dimensions_of(
    key: Any, sizes: Any, keys: Mapping[str, list[Any]], declared: Declared
) -> tuple[str, list[Any]]:
    """The flag that gives these sizes, and the dimensions that they are for."""
    if isinstance(key, Dimension):
        names = list(dict.fromkeys(x for shape in keys.values() for x in shape if isinstance(x, str)))
        if key.name not in names:
            others = (
                f"The dimensions are {', '.join(names)}" if names else "The model names none: use --shape"
            )
            raise UsageError(f"--dim {key.name}: no such dimension. {others}")
        return f"--dim {key.name}={_format([sizes])}", [key.name]
    name = key if key in declared else {f"arr_{index}": x for index, x in enumerate(declared)}.get(key)
    if name is None:
        raise UsageError(f"--shape {key}: no such input. The inputs are {_list(declared)}")
    flag = f"--shape {key}={_format(sizes)}"
    if len(sizes) != len(keys[name]) or any(
        isinstance(dimension, int) and bounds_of(size, flag) != (dimension, dimension)
        for dimension, size in zip(keys[name], sizes, strict=True)
    ):
        raise UsageError(f"{flag} does not fit the input's shape {_format(declared[name])}")
    return flag, keys[name]


def _check_all_given(declared: Declared, keys: Mapping[str, list[Any]], found: Mapping[Any, Bounds]) -> None:
    left = {
        name: [
            _format([found[key]]) if key in found else each
            for key, each in zip(shape, declared[name], strict=True)
        ]
        for name, shape in keys.items()
        if any(not isinstance(key, int) and key not in found for key in shape)
    }
    examples = {name: [x if isinstance(x, int) else found.get(x, 1) for x in keys[name]] for name in left}
    flags = " ".join(f"--shape {name}={_format(shape)}" for name, shape in examples.items())
    if left:
        raise UsageError(
            f"the model has dynamic dimensions: {_list(left)}\n"
            f"Give their sizes, as in: {flags}\nA size may be a range, such as 1..8"
        )


def _format(shape: Sequence[Any]) -> str:
    pairs = (each if isinstance(each, tuple | list) else [each] for each in shape)
    return "x".join("..".join(map(str, dict.fromkeys(pair))) for pair in pairs)


def _list(inputs: Declared) -> str:
    return ", ".join(f"{name} [{', '.join(map(str, shape))}]" for name, shape in inputs.items())
