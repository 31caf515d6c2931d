"""What calibration has seen of a float model's tensors, and how that is written as attributes."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
from torch_mlir import ir

from pipeline_ir.attributes import forms
from pipeline_ir.constants import borrow_array, make_attribute, read_attribute
from pipeline_ir.dtypes import Array

_Record = TypeVar("_Record", "Statistics", "Moments")
# Past this many elements, an array is a resource, which the context does not hash or copy.
_MOST_INLINE = 1 << 14


@dataclass(frozen=True, eq=False)
class Statistics:
    """Of a tensor's finite elements, over all samples."""

    # A number for each channel along `axis`, or without one a single number, in f32 arrays of rank 1.
    least: Array
    most: Array
    mean: Array | None = None
    # The mean of the squares.
    squares: Array | None = None
    # A histogram of the whole tensor: the centre of each bin that is not empty, ascending, and its count.
    centres: Array | None = None
    counts: Array | None = None
    axis: int | None = None
    # Whether any element was infinite or NaN.
    nonfinite: bool = False
    # Which result of its op the tensor is.
    result: int = 0


@dataclass(frozen=True, eq=False)
class Moments:
    """Of the vectors `x` that a layer multiplies by its weights. A convolution's are of channels."""

    # `E[x]`, and the diagonal blocks of `E[x x^T]`, of the shapes `[K]` and `[K / B, B, B]`.
    mean: Array
    second: Array
    # How many vectors were seen.
    count: int


def _read_numbers(attribute: ir.Attribute, symbols: Any) -> Array:
    if isinstance(attribute, ir.FloatAttr):
        return np.array([attribute.value], np.float32)
    return read_attribute(forms.ELEMENTS.read(attribute, symbols))


def _write_numbers(array: Array) -> ir.Attribute:
    return borrow_array(array, "moments") if array.size > _MOST_INLINE else make_attribute(array)


_NUMBERS = forms.Form("a float, or dense elements", _write_numbers, _read_numbers)
_SCALARS: dict[str, forms.Form[Any]] = {
    **dict.fromkeys(("axis", "result", "count"), forms.COUNT),
    "nonfinite": forms.BOOLEAN,
}


def form_of(kind: type[_Record]) -> forms.Form[_Record]:
    return forms.record(kind, {field.name: _SCALARS.get(field.name, _NUMBERS) for field in fields(kind)})
