"""Giving state to the function that is being built."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
from torch_mlir import ir

from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir import build, ranges
from pipeline_ir.attributes import DTYPE, INITIAL, STATE
from pipeline_ir.constants import make_attribute
from pipeline_ir.dtypes import element_type


def state_port(name: str, dtype: npt.DTypeLike) -> dict[str, ir.Attribute]:
    """The attributes of its argument and of its result."""
    kind = np.dtype(dtype).name
    return STATE.entry(name) | (DTYPE.entry(kind) if kind.startswith("u") else {})


def add_state(
    name: str, dtype: npt.DTypeLike, shape: Sequence[int] = (), initial: npt.ArrayLike = 0
) -> Tensor:
    """A new argument. To change it, return its next value with the attributes `state_port`."""
    function, port = ranges.current_function(), state_port(name, dtype)
    if np.asarray(initial, dtype).tobytes().strip(b"\0"):
        INITIAL.set(port, make_attribute(np.full(shape, initial, dtype)))
    type_ = build.tensor_type(shape, element_type(np.dtype(dtype)))
    return Tensor(ranges.add_argument(function, type_, port), dtype)
