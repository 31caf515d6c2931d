"""Fixing a model's dynamic dimensions to the shapes that the user gave."""

from collections.abc import Mapping, Sequence

from pipeline_errors import UsageError

Shapes = Mapping[str, Sequence[int]]
# Each dimension is a size, or the name of a symbol. Dimensions of one name are equal, except for ANONYMOUS.
Declared = Mapping[str, Sequence[int | str]]
ANONYMOUS = "?"


def fix_shapes(declared: Declared, given: Shapes) -> dict[str, tuple[int, ...]]:
    """The static shape of every input. One input's shape also fixes the others that share its symbols."""
    positional = {f"arr_{index}": name for index, name in enumerate(declared)}
    fixed: dict[str, Sequence[int | str]] = dict(declared)
    symbols: dict[int | str, int] = {}
    for key, shape in given.items():
        name = key if key in declared else positional.get(key)
        if name is None:
            raise UsageError(f"--shape {key}: no such input. The inputs are {_list(declared)}")
        dimensions = declared[name]
        flag = f"--shape {key}={_format(shape)}"
        if len(shape) != len(dimensions) or any(
            isinstance(dimension, int) and dimension != size
            for dimension, size in zip(dimensions, shape, strict=True)
        ):
            raise UsageError(f"{flag} does not fit the input's shape {_format(dimensions)}")
        for dimension, size in zip(dimensions, shape, strict=True):
            if dimension != ANONYMOUS and symbols.setdefault(dimension, size) != size:
                raise UsageError(f"{flag} makes {dimension} {size}, but it is already {symbols[dimension]}")
        fixed[name] = shape
    fixed = {name: [symbols.get(each, each) for each in shape] for name, shape in fixed.items()}
    left = {name: shape for name, shape in fixed.items() if any(isinstance(each, str) for each in shape)}
    if left:
        flags = " ".join(
            f"--shape {name}={_format([1 if isinstance(each, str) else each for each in shape])}"
            for name, shape in left.items()
        )
        raise UsageError(f"the model has dynamic dimensions: {_list(left)}\nGive their sizes, as in: {flags}")
    return {name: tuple(int(each) for each in shape) for name, shape in fixed.items()}


def _format(shape: Sequence[int | str]) -> str:
    return "x".join(map(str, shape))


def _list(inputs: Declared) -> str:
    return ", ".join(f"{name} [{', '.join(map(str, shape))}]" for name, shape in inputs.items())
