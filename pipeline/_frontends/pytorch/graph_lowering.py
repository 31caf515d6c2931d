"""The nodes of an FX graph as linalg, through the lowerings of `aten`."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.fx import Node, map_arg

from pipeline._frontends.aten import lower
from pipeline._frontends.aten.call import Call
from pipeline._frontends.aten.complex_numbers import Complex
from pipeline._frontends.aten.promotion import COMPARISONS
from pipeline._frontends.pytorch.arrays import numpy_dtype
from pipeline._frontends.pytorch.checked import promoted_type
from pipeline._frontends.pytorch.locations import node_location
from pipeline._frontends.pytorch.nodes import arguments_of, is_tensor, op_name, value_of
from pipeline._frontends.pytorch.numbers import NUMBER_OPS
from pipeline._frontends.pytorch.symbols import TracedSizes, is_size
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.tensor import Shape, Tensor, full
from pipeline_errors import CompileError
from pipeline_ir.dtypes import DType
from pipeline_ir.sizes import Size, maximum, minimum

_SIZE_OPS = {
    **{op: op for op in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)},
    torch.sym_max: maximum,
    torch.sym_min: minimum,
}
_NUMBER_TYPES = {torch.SymBool: np.bool_, torch.SymInt: np.int64, torch.SymFloat: np.float64}


class GraphLowering:
    """Builds at the current insertion point. A node's value is a `Tensor`, a `Complex`, a size or a list."""

    def __init__(
        self, symbols: TracedSizes, inputs: dict[Node, Tensor], weights: Mapping[Node, Callable[[], Any]]
    ) -> None:
        """A weight is built when it is first used."""
        self._symbols, self._weights = symbols, weights
        self._values: dict[Node, Any] = {
            node: self._shaped(tensor, value_of(node)) for node, tensor in inputs.items()
        }

    def value(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._weights[node]()
        return self._values[node]

    def lower(self, node: Node) -> None:
        with node_location(node):
            self._values[node] = self._size(node) if is_size(node) else self._result(node)

    def stand_in_for(self, node: Node) -> bool:
        """Gives a node that is refused a value, if it is a tensor whose shape and type can be had."""
        if not is_tensor(node):
            return False
        try:
            shape, dtype = self._type_of(value_of(node))
        except CompileError:
            return False
        # Not a constant, which would fold into the ops that follow and might fail their checks.
        known = full(shape, 0, np.zeros(0, dtype).real.dtype)
        with node_location(node):
            zeros = known.alike(known.padded)
        self._values[node] = zeros if zeros.dtype == dtype else Complex(zeros, zeros)
        return True

    def _size(self, node: Node) -> Any:
        """From its operands where it can be: the traced formula may hold only for sizes from 2 on."""
        operands = map_arg(node.args, self._values.get)
        if node.target in _SIZE_OPS and all(isinstance(operand, int | Size) for operand in operands):
            return _SIZE_OPS[node.target](*operands)
        return self._symbols.size(value_of(node))

    def _result(self, node: Node) -> Any:
        traced = value_of(node)
        if node.target is operator.getitem:
            results, position = node.args
            return self._shaped(self._values[results][position], traced)
        if node.target in NUMBER_OPS:
            name, options = NUMBER_OPS[node.target]
            arguments = dict(zip(("self", "other"), node.args, strict=False)) | options
        else:
            name, arguments = op_name(node), arguments_of(node)
        is_several = isinstance(traced, list | tuple)
        shape, dtype = self._type_of(traced[0] if is_several else traced)
        # A number that was read from a tensor is a tensor here, but PyTorch compares it as a number.
        common = numpy_dtype(promoted_type(node)) if name in COMPARISONS else None
        result = lower(Call(name, dict(map_arg(arguments, self.value)), shape, dtype), common)
        return result if traced is None or is_several else self._shaped(result, traced)

    def _type_of(self, traced: Any) -> tuple[Shape, DType]:
        if isinstance(traced, torch.Tensor):
            return self._symbols.shape(traced), numpy_dtype(traced.dtype)
        return (), np.dtype(_NUMBER_TYPES.get(type(traced), type(traced)))

    def _shaped(self, result: Any, traced: Any) -> Any:
        # One of several results may be refused only once it is asked for.
        if isinstance(result, CompileError):
            raise result
        shape, dtype = self._type_of(traced)
        if isinstance(result, Complex):
            return result.map(lambda part: reshape(part, shape))
        return reshape(cast(result, dtype), shape)
