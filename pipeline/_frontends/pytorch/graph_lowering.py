"""The nodes of an FX graph as linalg, through the lowerings of `aten`."""

import operator
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.fx import Node, map_arg
from torch.fx.node import map_aggregate
from torch.utils import _pytree as pytree

from pipeline._frontends.aten import AS_ELEMENTS, FINDING_SIZES, POINTWISE, TAKING_POSITIONS, lower
from pipeline._frontends.aten.call import Call, as_constant
from pipeline._frontends.aten.opaque_calls import opaque_call
from pipeline._frontends.aten.promotion import COMPARISONS
from pipeline._frontends.pytorch.arrays import numpy_dtype
from pipeline._frontends.pytorch.checked import promoted_type
from pipeline._frontends.pytorch.control_lowering import lower_control
from pipeline._frontends.pytorch.locations import node_location
from pipeline._frontends.pytorch.nodes import arguments_of, is_tensor, op_name, value_of
from pipeline._frontends.pytorch.numbers import NUMBER_OPS, ROUNDINGS, is_size, number_type
from pipeline._frontends.pytorch.opaque_nodes import SourceCall, plain_argument
from pipeline._frontends.pytorch.scaled_sizes import check_float_steps
from pipeline._frontends.pytorch.symbols import TracedSizes, asserted_range
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.complex_numbers import Complex
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.tensor import Shape, Tensor, full
from pipeline_errors import CompileError
from pipeline_ir.dtypes import DType
from pipeline_ir.ranges import outside_regions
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
        self._symbols, self._weights = symbols, {node: cache(build) for node, build in weights.items()}
        self._values = {node: self._shaped(tensor, value_of(node)) for node, tensor in inputs.items()}

    def value(self, node: Node) -> Any:
        if node in self._weights:
            with outside_regions():
                return self._weights[node]()
        if node not in self._values:
            is_view = getattr(node.target, "is_view", node.target is operator.getitem)
            if not is_view and isinstance(value_of(node), torch.Tensor | list | tuple):
                raise CompileError("a tensor from the body of a loop or a branch is used after it. Return it")
            # PyTorch computes a number, or a changed tensor's view, at its first use, even in a body.
            self.lower(node)
        return self._values[node]

    def lower(self, node: Node) -> None:
        with node_location(node):
            self._values[node] = value = self._size(node) if is_size(node) else self._result(node)
        if isinstance(value_of(node), torch.SymInt) and isinstance(value, Tensor):
            self._symbols.add_number(value_of(node), value, _size_name(node))

    def lower_control(self, node: Node, lower_region: Callable[[Node], None]) -> None:
        """`lower_region` lowers the nodes of a marker's region."""

        def read(nodes: Any) -> Any:
            return map_arg(nodes, self._real_value)

        def region(marker: Node, arguments: Mapping[Node, Tensor], results: Any) -> Any:
            outer, self._values = self._values, {**self._values, **arguments}
            try:
                with self._symbols.scope():
                    lower_region(marker)
                    return read(results)
            finally:
                self._values = outer

        with node_location(node):
            self._values[node] = lower_control(node, read, region)

    def leave_opaque(self, node: Node) -> None:
        """Its results have the types that its fake implementation gave."""
        call, traced = SourceCall.of(node), value_of(node)
        assert call is not None
        fakes = [leaf for leaf in pytree.tree_leaves(traced) if leaf is not None]
        if not all(torch.is_tensor(fake) and not fake.is_complex() for fake in fakes):
            raise CompileError("a plugin can take only an op whose results are tensors of real numbers")
        if not all(self._symbols.knows(size) for fake in fakes for size in fake.shape):
            raise CompileError("a plugin cannot take an op whose result has a size that depends on the data")
        with node_location(node):
            arguments = map_arg(map_aggregate(call.arguments, plain_argument), self.value)
            results = iter(opaque_call(call.name, call.overload, arguments, list(map(self._type_of, fakes))))
        self._values[node] = pytree.tree_map_only(torch.Tensor, lambda _: next(results), traced)

    def stand_in_for(self, node: Node) -> bool:
        """Gives a node that is refused a value, if it is a tensor whose shape and type can be had."""
        if not is_tensor(node) or not all(map(self._symbols.knows, value_of(node).shape)):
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

    def _real_value(self, node: Node) -> Tensor:
        if isinstance(value := self.value(node), Complex):
            raise CompileError("complex numbers are not supported here. Pass torch.view_as_real of them")
        return value

    def _size(self, node: Node) -> Any:
        """From its operands where it can be: the traced formula may hold only for sizes from 2 on."""
        operands = map_arg(node.args, self._values.get)
        if node.target in _SIZE_OPS and all(isinstance(operand, int | Size) for operand in operands):
            return _SIZE_OPS[node.target](*operands)
        check_float_steps(node)
        return self._symbols.size(value_of(node))

    def _number(self, node: Node) -> Any:
        (name, options), operands = NUMBER_OPS[node.target], map_arg(node.args, self.value)
        common, (_, dtype) = numpy_dtype(number_type(*node.args)), self._type_of(value_of(node))
        if name in (*COMPARISONS, "where"):
            operands = map(as_constant, operands)
        keys = ("condition", "self", "other")[name != "where" :]
        arguments = dict(zip(keys, operands, strict=False)) | options
        call = Call(name, arguments, (), common if node.target in ROUNDINGS else dtype)
        return lower(call, common if name in COMPARISONS else None)

    def _result(self, node: Node) -> Any:
        traced = value_of(node)
        if node.target is operator.getitem:
            results, position = node.args
            return self._shaped(self.value(results)[position], traced)
        if node.target in NUMBER_OPS:
            return self._shaped(self._number(node), traced)
        name, arguments = op_name(node), arguments_of(node)
        is_several = isinstance(traced, list | tuple)
        first = traced[0] if is_several else traced
        shape, dtype = self._type_of(first, finds_sizes=name in FINDING_SIZES)
        bound = asserted_range(first.shape[shape.index(-1)])[1] if -1 in shape else None
        # A number that was read from a tensor is a tensor here, but PyTorch compares it as a number.
        common = numpy_dtype(promoted_type(node)) if name in COMPARISONS else None
        values = {key: map_arg(given, partial(self._operand, name, key)) for key, given in arguments.items()}
        result = lower(Call(name, values, shape, dtype, _size_name(node), bound), common)
        return result if traced is None or is_several else self._shaped(result, traced)

    def _operand(self, op: str, argument: str, node: Node) -> Any:
        """A number that was read from a tensor is measured, unless the op can take it on the device."""
        is_int = type(traced := value_of(node)) in (int, torch.SymInt)
        if not is_int or is_size(node) or op in POINTWISE or argument in AS_ELEMENTS:
            return self.value(node)
        is_on_device = op in TAKING_POSITIONS and not self._symbols.knows(traced)
        return self.value(node) if is_on_device else self._symbols.size(traced)

    def _type_of(self, traced: Any, *, finds_sizes: bool = False) -> tuple[Shape, DType]:
        if not isinstance(traced, torch.Tensor):
            return (), np.dtype(_NUMBER_TYPES.get(type(traced), type(traced)))
        shape = (-1 if finds_sizes and not self._symbols.knows(size) else size for size in traced.shape)
        return tuple(map(self._symbols.size, shape)), numpy_dtype(traced.dtype)

    def _shaped(self, result: Any, traced: Any) -> Any:
        # One of several results may be refused only once it is asked for.
        if isinstance(result, CompileError):
            raise result
        for axis, size in enumerate(getattr(traced, "shape", ())):
            if not self._symbols.knows(size):
                self._symbols.add_size(
                    size, (result.real if isinstance(result, Complex) else result).shape[axis]
                )
        shape, dtype = self._type_of(traced)
        if isinstance(result, Complex):
            return result.map(lambda part: reshape(part, shape))
        return reshape(cast(result, dtype), shape)


def _size_name(node: Node) -> str:
    """For `--bound`."""
    return str(node.name).replace("_local_scalar_dense", "item").lstrip("_")
