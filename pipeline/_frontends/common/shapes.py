"""Giving a model's dynamic dimensions the sizes, or the ranges, that the user asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from numbers import Integral
from typing import Any, TypeVar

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
_Key = TypeVar("_Key")
_Loaded = TypeVar("_Loaded")


class _MisfitError(UsageError):
    """A key of `Shapes` that is not for this model."""

    def __init__(self, message: str, key: Any = None) -> None:
        super().__init__(message)
        self.key = key


def for_each_model(
    models: Mapping[_Key, Any], shapes: Sequence[Shapes], load: Callable[[_Key, list[Shapes]], _Loaded]
) -> dict[_Key, _Loaded]:
    """Loads each model with the shapes under its own key, and with those of the shared ones that fit it."""
    own_keys = {
        key for given in shapes for key, value in given.items() if key in models and _are_shapes(value)
    }
    loaded, misfits = {}, dict[_Key, dict[Any, str]]()
    for name in models:
        misfits[name] = {}
        while name not in loaded:
            variants = [
                {key: value for key, value in given.items() if key not in (*own_keys, *misfits[name])}
                | dict(own)
                for given in shapes
                for own in _listed(given.get(name, {}) if name in own_keys else {})
            ]
            is_distinct = [
                len(models) == 1 or variant not in variants[:n] for n, variant in enumerate(variants)
            ]
            try:
                loaded[name] = load(name, list(compress(variants, is_distinct)) if any(variants) else [])
            except _MisfitError as error:
                if error.key in misfits[name] or not any(error.key in given for given in shapes):
                    raise
                misfits[name][error.key] = str(error)
                if all(error.key in misfits.get(other, ()) for other in models):
                    problems = {key: misfits[key][error.key] for key in models}
                    raise _MisfitError(_of_each(problems), error.key) from None
    return loaded


def _of_each(problems: Mapping[Any, str]) -> str:
    if len(distinct := set(problems.values())) == 1:
        return distinct.pop()
    return "\n".join(f"{name}: {problem}" for name, problem in problems.items())


def _are_shapes(value: Any) -> bool:
    return all(isinstance(given, Mapping) for given in _listed(value))


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) and value else [value]


def bounds_of(size: Any, flag: str) -> Bounds:
    pair = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(pair) != 2 or not all(isinstance(bound, Integral) for bound in pair):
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
        name: [(name, axis) if dimension == ANONYMOUS else dimension for axis, dimension in enumerate(shape)]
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
        names = list(dict.fromkeys(dim for shape in keys.values() for dim in shape if isinstance(dim, str)))
        if key.name not in names:
            others = (
                f"The dimensions are {', '.join(names)}" if names else "The model names none: use --shape"
            )
            raise _MisfitError(f"--dim {key.name}: no such dimension. {others}", key)
        return f"--dim {key.name}={_format([sizes])}", [key.name]
    by_position = {f"{prefix}{n}": name for n, name in enumerate(declared) for prefix in ("arr_", "arg")}
    name = key if key in declared else by_position.get(key)
    if name is None:
        raise _MisfitError(f"--shape {key}: no such input. The inputs are {_list(declared)}", key)
    flag = f"--shape {key}={_format(sizes)}"
    if len(sizes) != len(keys[name]) or any(
        isinstance(dimension, int) and bounds_of(size, flag) != (dimension, dimension)
        for dimension, size in zip(keys[name], sizes, strict=True)
    ):
        raise _MisfitError(f"{flag} does not fit the input's shape {_format(declared[name])}", key)
    return flag, keys[name]


def _check_all_given(declared: Declared, keys: Mapping[str, list[Any]], found: Mapping[Any, Bounds]) -> None:
    left = {
        name: [
            _format([found[key]]) if key in found else dimension
            for key, dimension in zip(shape, declared[name], strict=True)
        ]
        for name, shape in keys.items()
        if any(not isinstance(key, int) and key not in found for key in shape)
    }
    sizes = {
        name: [dim if isinstance(dim, int) else found.get(dim, 1) for dim in keys[name]] for name in left
    }
    flags = " ".join(f"--shape {name}={_format(shape)}" for name, shape in sizes.items())
    if left:
        raise UsageError(
            f"the model has dynamic dimensions: {_list(left)}\n"
            f"Give their sizes, as in: {flags}\nA size may be a range, such as 1..8"
        )


def _format(shape: Sequence[Any]) -> str:
    pairs = (size if isinstance(size, tuple | list) else [size] for size in shape)
    return "x".join("..".join(map(str, dict.fromkeys(pair))) for pair in pairs)


def _list(inputs: Declared) -> str:
    return ", ".join(f"{name} [{', '.join(map(str, shape))}]" for name, shape in inputs.items())
