"""A plugin's own kernel for an opaque op, and what its functions are told of that op."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple, TypeAlias

from torch_mlir import ir

from pipeline_errors import CompileError, UsageError
from pipeline_ir.constants import read_attribute
from pipeline_ir.dtypes import DType, dtype_of
from pipeline_ir.locations import place_in_plugin
from pipeline_ir.opaque import element_types
from pipeline_ir.quantization import Quantization, is_quantized, storage_name
from pipeline_ir.values import shape_of

# Each entry point of this group is one kernel, under its op's name.
_ENTRY_POINTS = "pipeline.kernels"

Code: TypeAlias = str | bytes | os.PathLike[str] | ir.Module | ir.Operation | ir.OpView
Grid: TypeAlias = int | Sequence[int]


@dataclass(frozen=True)
class Kernel:
    """Computes each opaque op of one name, as a dispatch of its own.

    Attributes:
        op: The op's name in the IR, such as "npu.shuffle".
        code: MLIR with one `gpu.func` or `spirv.module`, a SPIR-V binary, or the `Path` of either. Its
            bindings are the operands and then the results, each dense and row-major. A function of the op
            may give the code, or None to decline.
        grid: The number of workgroups, along up to three axes, or a function of the op that gives that.
        reference: Computes the results with numpy, from the op and its operands. `verify` needs it.
        shapes: Gives the shape of each result, for an op whose types have a `?`.
    """

    op: str
    code: Code | Callable[[OpaqueOp], Code | None]
    grid: Grid | Callable[[OpaqueOp], Grid]
    reference: Callable[..., Any] | None = None
    shapes: Callable[[OpaqueOp], Sequence[Sequence[int]]] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.op, str) or "." not in self.op:
            raise UsageError(f'a kernel takes the name of an op in the IR, as "npu.shuffle", not {self.op!r}')
        for name in ("reference", "shapes"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise UsageError(f"`{name}` of the kernel for {self.op} must be a function")

    def ask(self, part: str, op: OpaqueOp, *operands: Any) -> Any:
        """The field of that name, or if it is a function what it returns."""
        given = getattr(self, part)
        try:
            return given(op, *operands) if callable(given) else given
        except Exception as error:  # It is the plugin's own code that runs.
            raise CompileError(
                f"`{part}` raised {type(error).__name__}{place_in_plugin(error)}: {error}"
            ) from error


class TensorType(NamedTuple):
    # Only `Kernel.shapes` sees a `?`, as -1.
    shape: tuple[int, ...]
    # Of a quantized tensor, those of its codes. `element` is MLIR's signless name, such as "i8".
    dtype: DType
    element: str
    quantization: Quantization | None


class OpaqueOp(NamedTuple):
    """What a kernel's functions are told. An attribute is a number, string, list, dict or array."""

    name: str
    operands: tuple[TensorType, ...]
    results: tuple[TensorType, ...]
    attributes: Mapping[str, Any]

    @staticmethod
    def of(op: ir.Operation) -> OpaqueOp:
        operands, results = element_types(op)
        return OpaqueOp(
            op.name,
            tuple(map(_tensor_type, op.operands, operands)),
            tuple(map(_tensor_type, op.results, results)),
            {
                name: _plain(value)
                for name, value in op.attributes.items()
                if not name.startswith("pipeline.")
            },
        )


def _tensor_type(value: ir.Value, element: ir.Type) -> TensorType:
    shape = tuple(max(size, -1) for size in shape_of(value))
    if not is_quantized(element):
        return TensorType(shape, dtype_of(element), str(element).lstrip("su"), None)
    quantization, name = (
        Quantization.of(ir.RankedTensorType.get(shape_of(value), element)),
        storage_name(element),
    )
    is_unsigned = name.startswith("i") and not quantization.signed
    return TensorType(shape, dtype_of("u" * is_unsigned + name), name, quantization)


def _plain(attribute: ir.Attribute) -> Any:
    """Any other kind of attribute is its text."""
    match attribute:
        case ir.BoolAttr() | ir.IntegerAttr() | ir.FloatAttr() | ir.StringAttr():
            return attribute.value
        case ir.UnitAttr():
            return True
        case ir.ArrayAttr():
            return list(map(_plain, attribute))
        case ir.DictAttr():
            return {entry.name: _plain(entry.attr) for entry in attribute}
        case ir.DenseElementsAttr():
            return read_attribute(attribute)
    if (text := str(attribute)).startswith("array<"):
        return list(attribute)
    return read_attribute(attribute) if text.startswith("dense_resource") else text


class Kernels:
    """Those that are given, and for other ops those of installed packages."""

    def __init__(self, given: Iterable[Kernel] = ()) -> None:
        if not isinstance(given, Iterable) or isinstance(given, str):
            raise UsageError(f"kernels must be a list of Kernel, not a {type(given).__name__}")
        self._given: dict[str, Kernel] = {}
        for kernel in given:
            if not isinstance(kernel, Kernel):
                raise UsageError(f"{kernel!r} is not a Kernel")
            if self._given.setdefault(kernel.op, kernel) is not kernel:
                raise UsageError(f"there are two kernels for {kernel.op}. One function can give either code")

    @property
    def names(self) -> frozenset[str]:
        return frozenset({*self._given, *_installed(*sys.path)})

    def get(self, name: str) -> Kernel | None:
        if name in self._given or (entry := _installed(*sys.path).get(name)) is None:
            return self._given.get(name)
        try:
            kernel = entry.load()
        except Exception as error:  # It is the plugin's own code that runs.
            raise UsageError(f"cannot load the kernel for {name} from {entry.value}: {error}") from error
        if not isinstance(kernel, Kernel) or kernel.op != name:
            raise UsageError(f"the entry point {name} = {entry.value} is no Kernel for the op of that name")
        return kernel


@cache
def _installed(*search_path: str) -> Mapping[str, metadata.EntryPoint]:
    """Every compilation asks, and a search reads a file of each package."""
    return {entry.name: entry for entry in metadata.entry_points(group=_ENTRY_POINTS)}
