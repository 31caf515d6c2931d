"""A subgraph's tensors: their types, their scales and their contents."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pipeline._frontends.common.problems import MalformedError
from pipeline._frontends.litert.node import Port, Scales
from pipeline._tensor_ops.scalar import bits_of, is_floating
from pipeline_errors import CompileError
from pipeline_ir.dtypes import Array, DType

_Item = TypeVar("_Item")


def names_of(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def listed(vector: Any) -> list[Any]:
    """The schema gives a vector as an array or a list, or as None if it is absent."""
    return vector.tolist() if isinstance(vector, np.ndarray) else vector or []


def text(string: bytes | None) -> str:
    return (string or b"").decode(errors="backslashreplace")


def item(items: Sequence[_Item], index: int, kind: str) -> _Item:
    if not 0 <= index < len(items):
        raise MalformedError(f"the file refers to {kind} {index}, but has {len(items)}")
    return items[index]


_TYPE_NAMES = names_of(schema.TensorType)
_DTYPES: dict[str, DType] = {
    name: np.dtype(getattr(ml_dtypes, name.lower(), name.lower()))
    for name in (
        *("BOOL", "COMPLEX64", "BFLOAT16", "FLOAT16", "FLOAT32", "FLOAT64", "FLOAT8_E4M3FN", "FLOAT8_E5M2"),
        *("INT2", "INT4", "INT8", "INT16", "INT32", "INT64", "UINT4", "UINT8", "UINT16", "UINT32", "UINT64"),
    )
}


class Tensors:
    """Each is decoded when it is asked for, so that one which nothing needs may be of any type."""

    def __init__(self, tables: Sequence[Any], buffers: Sequence[Any], file: bytes) -> None:
        self._tables, self._buffers, self._file = tables, buffers, file

    def name(self, index: int) -> str:
        return text(self._table(index).name) or f"tensor_{index}"

    def default_shape(self, index: int) -> tuple[int, ...]:
        """With the size that LiteRT gives each dynamic dimension until it is resized."""
        return tuple(listed(self._table(index).shape))

    def is_variable(self, index: int) -> bool:
        return bool(self._table(index).isVariable)

    def dtype(self, index: int) -> DType:
        name = _TYPE_NAMES.get(code := self._table(index).type, str(code))
        if name not in _DTYPES:
            raise CompileError(f"'{self.name(index)}' has the type {name}, which is not supported")
        return _DTYPES[name]

    def port(self, index: int) -> Port:
        sizes = listed(self._table(index).shapeSignature) or self.default_shape(index)
        shape = tuple(None if size < 0 else size for size in sizes)
        return Port(self.name(index), self.dtype(index), shape, self._scales(index))

    def contents(self, index: int) -> Array | None:
        """None unless it is a constant."""
        data, shape = self._bytes(index), self.default_shape(index)
        if not data.size and 0 not in shape:
            return None
        return _elements(data, self.dtype(index), math.prod(shape)).reshape(shape)

    def _table(self, index: int) -> Any:
        return item(self._tables, index, "tensor")

    def _bytes(self, index: int) -> Array:
        buffer = item(self._buffers, self._table(index).buffer, "buffer")
        # A flatbuffer holds at most 2 GB, so larger models put their weights behind it.
        if buffer.offset > 1:
            return np.frombuffer(self._file, np.uint8, buffer.size, buffer.offset)
        return np.empty(0, np.uint8) if buffer.data is None else buffer.data

    def _scales(self, index: int) -> Scales | None:
        table, shape = self._table(index).quantization, self.default_shape(index)
        if table is None or is_floating(self.dtype(index)):
            return None
        if table.detailsType == schema.QuantizationDetails.BlockwiseQuantization:
            return self._block_scales(table.details, shape)
        if table.scale is None or not table.scale.any():
            return None
        zero = np.broadcast_to(0 if table.zeroPoint is None else table.zeroPoint, table.scale.shape)
        axis = None if table.scale.size == 1 else 0 if len(shape) == 1 else table.quantizedDimension
        return Scales(table.scale, zero, axis)

    def _block_scales(self, table: Any, shape: Sequence[int]) -> Scales:
        grid = (*shape[:-1], shape[-1] // table.blockSize)
        scale = self.contents(table.scales).astype(np.float32).reshape(grid)
        zero = self.contents(table.zeroPoints).reshape(grid) if table.zeroPoints >= 0 else np.zeros(grid)
        return Scales(scale, zero.astype(np.int64), len(shape) - 1, table.blockSize)


def _elements(data: Array, dtype: DType, count: int) -> Array:
    """Narrow ones are packed from the low bits up, with no padding between rows."""
    if dtype == np.bool_ or (bits := bits_of(dtype)) >= 8:
        return data[: count * dtype.itemsize].view(dtype)
    fields = data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return fields.ravel()[:count].view(dtype)
