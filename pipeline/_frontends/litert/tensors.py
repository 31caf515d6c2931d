"""A subgraph's tensors: their types, their scales and their contents."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pipeline._frontends.common.problems import MalformedError
from pipeline._frontends.litert.node import Port, Scales
from pipeline._frontends.litert.sparse import densify
from pipeline._tensor_ops.scalar import bits_of, is_floating
from pipeline._tensor_ops.tensor import check_size
from pipeline_errors import CompileError
from pipeline_ir.dtypes import Array, DType

_Item = TypeVar("_Item")


def names_of(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def listed(vector: Any) -> list[Any]:
    """The schema gives a vector as an array or a list, or as None if it is absent."""
    return vector.tolist() if isinstance(vector, np.ndarray) else vector or []


def text(string: bytes | None) -> str:
    return (string or b"").decode(errors="backslashreplace").replace("\0", r"\x00")


def item(items: Sequence[_Item], index: int, kind: str) -> _Item:
    if not 0 <= index < len(items):
        raise MalformedError(f"it refers to {kind} {index}, but has {len(items)}")
    return items[index]


def stored_bytes(inline: Array | None, file: bytes, offset: int, size: int) -> Array:
    """A flatbuffer holds at most 2 GB, so larger models put their data behind it."""
    if offset <= 1:
        return np.empty(0, np.uint8) if inline is None else inline
    if offset + size > len(file):
        raise MalformedError(f"it has {len(file):,} bytes, but refers to data that ends at {offset + size:,}")
    return np.frombuffer(file, np.uint8, size, offset)


MOST_AXES, _LONGEST_NAME = 32, 200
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
        self._tables = tables
        # Buffer 0 stands for none, and a file without constants may leave it out.
        own = (item(buffers or [schema.BufferT()], table.buffer, "buffer") for table in tables)
        self._bytes = [stored_bytes(buffer.data, file, buffer.offset, buffer.size) for buffer in own]
        self._ports: dict[int, Port] = {}
        self._contents: dict[int, Array] = {}

    def own_name(self, index: int) -> str:
        return text(self._tables[index].name)

    def name(self, index: int) -> str:
        """For messages. A converter lists each op that it has fused, and the first will do."""
        first = self.own_name(index).partition(";")[0][-_LONGEST_NAME:]
        return "".join(filter(str.isprintable, first)) or f"tensor_{index}"

    def is_variable(self, index: int) -> bool:
        return index >= 0 and bool(self._tables[index].isVariable)

    def is_constant(self, index: int) -> bool:
        table = self._tables[index]
        return bool(self._bytes[index].size or table.sparsity or table.externalBuffer)

    def default_shape(self, index: int) -> tuple[int, ...]:
        """With the size that LiteRT gives each dynamic dimension until it is resized."""
        shape = tuple(listed(self._tables[index].shape))
        if len(shape) > MOST_AXES or min(shape, default=0) < -1:
            raise self._malformed(index, "shape")
        return tuple(map(abs, shape))

    def dtype(self, index: int) -> DType:
        name = _TYPE_NAMES.get(code := self._tables[index].type, str(code))
        if name not in _DTYPES:
            raise CompileError(f"'{self.name(index)}' has the type {name}, which is not supported")
        return _DTYPES[name]

    def port(self, index: int) -> Port:
        if index not in self._ports:
            table, default = self._tables[index], self.default_shape(index)
            sizes = listed(table.shapeSignature)
            pairs = zip(default, sizes if len(sizes) == len(default) else listed(table.shape), strict=True)
            shape = tuple(None if declared < 0 else size for size, declared in pairs)
            scales, is_sparse = self._scales(index), table.sparsity is not None
            self._ports[index] = Port(self.name(index), self.dtype(index), shape, scales, is_sparse)
        return self._ports[index]

    def contents(self, index: int) -> Array | None:
        """None unless it is a constant. A sparse one is filled with zeros."""
        if not self.is_constant(index) and 0 not in self.default_shape(index):
            return None
        if index not in self._contents:
            self._contents[index] = self._decode(index)
        return self._contents[index]

    def _decode(self, index: int) -> Array:
        table, shape = self._tables[index], self.default_shape(index)
        if table.externalBuffer:
            raise CompileError(f"'{self.name(index)}' is in another file: export the model with its weights")
        check_size([max(size, 1) for size in shape])
        elements = _elements(self._bytes[index], self.dtype(index))
        if table.sparsity:
            if (dense := densify(elements, shape, table.sparsity)) is None:
                raise self._malformed(index, "sparse format")
            return dense
        if elements.size < math.prod(shape):
            raise MalformedError(f"'{self.name(index)}' has only {elements.size} elements for {list(shape)}")
        return elements[: math.prod(shape)].reshape(shape)

    def _scales(self, index: int) -> Scales | None:
        table, shape = self._tables[index].quantization, self.default_shape(index)
        if table is None or self.dtype(index).kind == "c" or is_floating(self.dtype(index)):
            return None
        if table.detailsType == schema.QuantizationDetails.BlockwiseQuantization and table.details:
            return self._block_scales(index, table.details)
        if table.detailsType == schema.QuantizationDetails.MultiAxisQuantization:
            raise CompileError(f"'{self.name(index)}' has scales along several axes, which is not supported")
        if table.scale is None or not table.scale.any():
            return None
        zero = np.zeros(1, np.int64) if table.zeroPoint is None else table.zeroPoint
        # Old converters gave a bias the axis of its weights.
        axis = None if table.scale.size == 1 else 0 if len(shape) == 1 else table.quantizedDimension
        fits = axis is None or (0 <= axis < len(shape) and shape[axis] == table.scale.size)
        if not fits or zero.size not in (1, table.scale.size) or not np.isfinite(table.scale).all():
            raise self._malformed(index, "list of scales")
        return Scales(table.scale, np.broadcast_to(zero, table.scale.shape), axis)

    def _block_scales(self, index: int, table: Any) -> Scales:
        shape = self.default_shape(index)
        blocks = listed(table.blockShape) or [*[1] * (len(shape) - 1), table.blockSize]
        if len(blocks) != len(shape) or min(blocks) < 1 or shape[-1] % blocks[-1]:
            raise self._malformed(index, "block size")
        grid = [-(-size // block) for size, block in zip(shape, blocks, strict=True)]

        def for_each_row(number: int) -> Array:
            item(self._tables, number, "tensor")
            if (array := self.contents(number)) is None or array.size != math.prod(grid):
                raise self._malformed(index, "list of scales")
            array = array.reshape(grid)
            for axis, block in enumerate(blocks[:-1]):
                array = array.take(np.arange(shape[axis]) // block, axis)
            return array

        scale = for_each_row(table.scales).astype(np.float32)
        zero = for_each_row(table.zeroPoints).astype(np.int64) if table.zeroPoints >= 0 else np.int64(0)
        return Scales(scale, np.broadcast_to(zero, scale.shape), len(shape) - 1, blocks[-1])

    def _malformed(self, index: int, what: str) -> MalformedError:
        return MalformedError(f"the {what} of '{self.name(index)}' is not valid")


def _elements(data: Array, dtype: DType) -> Array:
    """Narrow ones are packed from the low bits up, with no padding between rows."""
    if dtype == np.bool_:
        return data != 0
    if dtype.itemsize > 1 or (bits := bits_of(dtype)) == 8:
        return data[: data.size // dtype.itemsize * dtype.itemsize].view(dtype)
    fields = data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return fields.ravel().view(dtype)
