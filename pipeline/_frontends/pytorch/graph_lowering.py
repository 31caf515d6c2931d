"""The nodes of an FX graph as IR. Most become linalg at once, and a few go through the torch dialect."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, Node, map_arg
from torch.utils._pytree import tree_leaves
from torch_mlir import ir
from torch_mlir.extras import fx_importer

from pipeline._frontends.aten import LOWERINGS
from pipeline._frontends.aten.call import Call
from pipeline._frontends.aten.complex_numbers import Complex
from pipeline._frontends.common.torch_values import (
    from_builtin,
    literal,
    shape_and_dtype,
    to_builtin,
    vtensor_type,
)
from pipeline._frontends.pytorch.arrays import numpy_dtype
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.locations import node_location
from pipeline._frontends.pytorch.nodes import arguments_of, is_tensor, op_name, value_of
from pipeline._frontends.pytorch.padded_ops import extents_like, padded_arguments, padded_like
from pipeline._frontends.pytorch.symbols import Symbols, is_size
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.relayout import packed, unpacked
from pipeline._tensor_ops.tensor import Shape, Tensor, constant, full
from pipeline_errors import CompileError
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import Array, DType
from pipeline_ir.sizes import Size, is_ranged, maximum, minimum

# Python's arithmetic on numbers that were read from tensors, as the ops that do the same.
NUMBER_OPS: dict[Any, tuple[str, dict[str, Any]]] = {
    **{getattr(operator, name): (name, {"alpha": 1}) for name in ("add", "sub", "mul", "neg", "abs", "pow")},
    operator.floordiv: ("div", {"rounding_mode": "floor"}),
    operator.mod: ("remainder", {}),
    operator.truediv: ("div", {}),
    torch._sym_sqrt: ("sqrt", {}),
    torch.sym_float: ("_to_copy", {}),
    torch.sym_max: ("maximum", {}),
    torch.sym_min: ("minimum", {}),
}
_SIZE_OPS = {
    **{each: each for each in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)},
    torch.sym_max: maximum,
    torch.sym_min: minimum,
}
_NUMBER_TYPES = {torch.SymBool: np.bool_, torch.SymInt: np.int64, torch.SymFloat: np.float64}


class _Types(fx_importer.ContextCache):  # type: ignore[misc]
    def get_node_location(self, node: Node) -> ir.Location:
        return node_location(node)


class GraphLowering:
    """Builds at the end of `body`. A node's value crosses between the two forms when it is first needed."""

    def __init__(self, module: ir.Module, body: ir.Block, symbols: Symbols) -> None:
        context, self._body, self._symbols = module.context, body, symbols
        self._importer = fx_importer.GraphNodeImporter(
            fx_importer.FxImporter(module=module), context, _Types(context), body
        )
        self._values: dict[Node, Any] = {}
        self._weights: dict[Node, Callable[[], Any]] = {}
        # For a node with ranges that went through the torch dialect, the operand whose dead places it has.
        self._models: dict[Node, Tensor] = {}
        self._stand_ins: dict[Node, Node] = {}
        self._scratch = Graph()

    def bind(self, node: Node, vtensor: ir.Value | Callable[[], ir.Value]) -> None:
        self._importer.bind_node_value(node, vtensor)

    def bind_input(self, node: Node, vtensor: ir.Value, shape: Shape) -> None:
        if not is_ranged(shape):
            self.bind(node, vtensor)
            return
        with ir.InsertionPoint(self._body):
            given = unpacked(to_builtin(vtensor), shape_and_dtype(vtensor)[1], shape)
            self._set(node, self._shaped(given, value_of(node)))

    def bind_weight(self, node: Node, name: str, read: Callable[[], Array]) -> None:
        def build(make: Callable[[Array], Any]) -> Any:
            with ir.InsertionPoint(self._body), ir.Location.name(name):
                return make(read())

        self.bind(node, partial(build, literal))
        self._weights[node] = partial(build, _weight)

    def vtensor(self, node: Node) -> ir.Value:
        return self._importer.resolve_node_value(node)

    def result(self, node: Node) -> tuple[ir.Value, Shape]:
        """As a function returns it, with its shape if that has ranges."""
        value = constant(self._values[node]) if is_size(node) else self._values.get(node)
        if not isinstance(value, Tensor) or not (value.is_ranged or is_size(node)):
            return self.vtensor(node), ()
        whole = packed(value)
        return from_builtin(whole, vtensor_type(whole.type.shape, value.dtype)), value.shape

    def lower(self, node: Node) -> None:
        with ir.InsertionPoint(self._body), node_location(node):
            result = self._size(node) if is_size(node) else self._result(node)
            # A symbolic size may have only one value in these ranges, which torch-mlir must be told.
            if result is None and (
                any(map(self._has_ranges, node.all_input_nodes)) or _has_symbolic_shape(node)
            ):
                result = self._import_padded(node)
                if result is None:
                    return
        if result is None:
            self._import(node)
        else:
            self._set(node, result)

    def stand_in_for(self, node: Node) -> bool:
        """Gives a node that is refused a value, if it is a tensor whose shape and type can be had."""
        if not is_tensor(node):
            return False
        try:
            shape, dtype = self._type_of(value_of(node))
        except CompileError:
            return False
        # Not a constant, which would fold into the ops that follow and might fail their checks.
        real = np.zeros(0, dtype).real.dtype
        with ir.InsertionPoint(self._body), node_location(node):
            zeros = Tensor(full(shape, 0, real).padded, real, shape)
        self._set(node, zeros if real == dtype else Complex(zeros, zeros))
        return True

    def _set(self, node: Node, value: Any) -> None:
        self._values[node] = value
        self.bind(node, partial(self._as_vtensor, node))

    def _import(self, node: Node) -> None:
        with reported_as(CompileError, "it cannot be imported"):
            self._importer.import_nodes([node])

    def _size(self, node: Node) -> Any:
        """From its operands where it can be: the traced formula may hold only for sizes from 2 on."""
        operands = [self._values.get(each) if isinstance(each, Node) else each for each in node.args]
        if node.target in _SIZE_OPS and all(isinstance(each, int | Size) for each in operands):
            return _SIZE_OPS[node.target](*operands)
        return self._symbols.size(value_of(node))

    def _has_ranges(self, node: Node) -> bool:
        value = self._values.get(node)
        return node in self._models or is_size(node) or (isinstance(value, Tensor) and value.is_ranged)

    def _import_padded(self, node: Node) -> Tensor | None:
        """Hands an op that works place by place to the torch dialect, dead places and all."""
        source, traced = node.args[0], value_of(node)
        model = self._models[source] if node.target is operator.getitem else self._value(source)
        arguments: tuple[Any, Any]
        if node.target is operator.getitem:
            arguments = (self._stand_ins[source], node.args[1]), {}
        else:
            arguments = padded_arguments(node, model, self._operand, self._stand_in)
        stand_in = self._scratch.call_function(node.target, *arguments)
        stand_in.meta = {**node.meta, "val": padded_like(traced, model, self._symbols)}
        stand_in.meta.pop("tensor_meta", None)
        self._import(stand_in)
        if isinstance(traced, list | tuple):
            self._models[node], self._stand_ins[node] = model, stand_in
            return None
        vtensor = self.vtensor(stand_in)
        return Tensor(
            to_builtin(vtensor), shape_and_dtype(vtensor)[1], extents_like(self._symbols.shape(traced), model)
        )

    def _operand(self, node: Node) -> Any:
        """Only one with ranges is replaced."""
        return self._values[node] if self._has_ranges(node) else node

    def _stand_in(self, value: Tensor) -> Node:
        node = self._scratch.call_function(operator.pos)
        self._set(node, value)
        return node

    def _result(self, node: Node) -> Any:
        traced = value_of(node)
        if node.target is operator.getitem:
            results, position = node.args
            return self._shaped(self._values[results][position], traced) if results in self._values else None
        if node.target in NUMBER_OPS:
            name, options = NUMBER_OPS[node.target]
            arguments = dict(zip(("self", "other"), node.args, strict=False)) | options
        elif (name := op_name(node)) in LOWERINGS:
            arguments = arguments_of(node)
        else:
            return None
        is_several = isinstance(traced, list | tuple)
        call = Call(
            name, dict(map_arg(arguments, self._value)), *self._type_of(traced[0] if is_several else traced)
        )
        result = LOWERINGS[name](call.without_scalars())
        return result if result is None or traced is None or is_several else self._shaped(result, traced)

    def _value(self, node: Node) -> Any:
        if node in self._weights:
            self._values[node] = self._weights.pop(node)()
        elif node not in self._values:
            vtensor = self.vtensor(node)
            self._values[node] = Tensor(to_builtin(vtensor), shape_and_dtype(vtensor)[1])
        return self._values[node]

    def _as_vtensor(self, node: Node) -> ir.Value:
        tensor = self._values[node]
        with ir.InsertionPoint(self._body), node_location(node):
            if tensor.array is not None:
                return literal(tensor.array)
            return from_builtin(tensor.padded, vtensor_type(tensor.padded_shape, tensor.dtype))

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
        if result.dtype != dtype:
            raise CompileError(f"a result of {dtype.name} from {result.dtype.name} is not supported")
        return reshape(result, shape)


def _has_symbolic_shape(node: Node) -> bool:
    return any(
        isinstance(size, torch.SymInt)
        for x in tree_leaves(value_of(node))
        for size in getattr(x, "shape", ())
    )


def _weight(array: Array) -> Tensor | Complex:
    """Nothing folds into a weight here, since another op or entry point may share it."""
    if array.dtype.kind == "c":
        return Complex(constant(array.real), constant(array.imag))
    return constant(array) if array.size <= 1 else Tensor(make_constant(array), array.dtype)
