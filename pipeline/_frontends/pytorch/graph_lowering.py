"""The nodes of an FX graph as IR. Most become linalg at once, and a few go through the torch dialect."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import Node, map_arg
from torch_mlir import ir
from torch_mlir.extras import fx_importer

from pipeline._frontends.emit.movement import reshape
from pipeline._frontends.emit.tensor import Shape, Tensor, constant
from pipeline._frontends.pytorch.arrays import numpy_dtype
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.locations import describe_node, node_location
from pipeline._frontends.pytorch.nodes import arguments_of, op_name, value_of
from pipeline._frontends.pytorch.ops import LOWERINGS
from pipeline._frontends.pytorch.ops.call import Call
from pipeline._frontends.pytorch.ops.complex_numbers import Complex
from pipeline._frontends.torch_values import from_builtin, literal, shape_and_dtype, to_builtin, vtensor_type
from pipeline_errors import CompileError, ModelError
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import Array, DType

# Python's arithmetic on numbers that were read from tensors, as the ops that do the same.
NUMBER_OPS: dict[Any, tuple[str, dict[str, Any]]] = {
    **{getattr(operator, name): (name, {"alpha": 1}) for name in ("add", "sub", "mul", "neg", "abs", "pow")},
    operator.floordiv: ("div", {"rounding_mode": "floor"}),
    operator.mod: ("remainder", {}),
    operator.truediv: ("div", {}),
    torch.sym_float: ("_to_copy", {}),
    torch.sym_max: ("maximum", {}),
    torch.sym_min: ("minimum", {}),
}
_NUMBER_TYPES = {torch.SymBool: np.bool_, torch.SymInt: np.int64, torch.SymFloat: np.float64}


class _Types(fx_importer.ContextCache):  # type: ignore[misc]
    def get_node_location(self, node: Node) -> ir.Location:
        return node_location(node)


class GraphLowering:
    """Builds at the end of `body`. A node's value crosses between the two forms when it is first needed."""

    def __init__(self, module: ir.Module, body: ir.Block) -> None:
        context, self._body = module.context, body
        self._importer = fx_importer.GraphNodeImporter(
            fx_importer.FxImporter(module=module), context, _Types(context), body
        )
        self._values: dict[Node, Any] = {}
        self._weights: dict[Node, Callable[[], Any]] = {}

    def bind(self, node: Node, vtensor: ir.Value | Callable[[], ir.Value]) -> None:
        self._importer.bind_node_value(node, vtensor)

    def bind_weight(self, node: Node, name: str, read: Callable[[], Array]) -> None:
        def build(make: Callable[[Array], Any]) -> Any:
            with ir.InsertionPoint(self._body), ir.Location.name(name):
                return make(read())

        self.bind(node, partial(build, literal))
        self._weights[node] = partial(build, _weight)

    def vtensor(self, node: Node) -> ir.Value:
        return self._importer.resolve_node_value(node)

    def lower(self, node: Node) -> None:
        with ir.InsertionPoint(self._body), node_location(node):
            try:
                result = self._result(node)
            except (CompileError, ModelError) as error:
                raise type(error)(f"{describe_node(node)}: {error}") from None
        if result is None:
            with reported_as(CompileError, f"{describe_node(node)} cannot be imported"):
                self._importer.import_nodes([node])
        else:
            self._values[node] = result
            self.bind(node, partial(self._as_vtensor, node))

    def _result(self, node: Node) -> Any:
        traced = value_of(node)
        if node.target is operator.getitem:
            results, position = node.args
            return _shaped(self._values[results][position], traced) if results in self._values else None
        if node.target in NUMBER_OPS:
            name, options = NUMBER_OPS[node.target]
            arguments = dict(zip(("self", "other"), node.args, strict=False)) | options
        elif (name := op_name(node)) in LOWERINGS:
            arguments = arguments_of(node)
        else:
            return None
        is_several = isinstance(traced, list | tuple)
        call = Call(
            name, dict(map_arg(arguments, self._value)), *_type_of(traced[0] if is_several else traced)
        )
        result = LOWERINGS[name](_without_scalars(call))
        return result if result is None or is_several else _shaped(result, traced)

    def _value(self, node: Node) -> Any:
        if node in self._weights:
            self._values[node] = self._weights.pop(node)()
        elif node not in self._values:
            vtensor = self.vtensor(node)
            self._values[node] = Tensor(to_builtin(vtensor), shape_and_dtype(vtensor)[1])
        return self._values[node]

    def _as_vtensor(self, node: Node) -> ir.Value:
        tensor, type_ = self._values[node], vtensor_type(*_type_of(value_of(node)))
        with ir.InsertionPoint(self._body), node_location(node):
            return from_builtin(tensor.value, type_) if tensor.array is None else literal(tensor.array)


def _type_of(traced: Any) -> tuple[Shape, DType]:
    if isinstance(traced, torch.Tensor):
        return tuple(map(int, traced.shape)), numpy_dtype(traced.dtype)
    return (), np.dtype(_NUMBER_TYPES.get(type(traced), type(traced)))


def _weight(array: Array) -> Tensor | Complex:
    """Nothing folds into a weight here, since another op or entry point may share it."""
    if array.dtype.kind == "c":
        return Complex(constant(array.real), constant(array.imag))
    return constant(array) if array.size <= 1 else Tensor(make_constant(array), array.dtype)


def _without_scalars(call: Call) -> Call:
    """To an op that works along a dimension, a scalar is a line of one element."""
    if not {"dim", "dims", "dimension"} & set(call.arguments):
        return call
    lines = {
        name: reshape(each, (1,))
        for name, each in call.arguments.items()
        if isinstance(each, Tensor) and not each.rank
    }
    return replace(call, arguments=call.arguments | lines)


def _shaped(result: Any, traced: Any) -> Any:
    shape, dtype = _type_of(traced)
    if isinstance(result, Complex):
        return result.map(lambda part: reshape(part, shape))
    if result.dtype != dtype:
        raise CompileError(f"a result of {dtype.name} from {result.dtype.name} is not supported")
    return reshape(result, shape)
