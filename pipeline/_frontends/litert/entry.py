"""A signature as an entry point, with the variables that any signature assigns as its state."""

from collections.abc import Mapping
from functools import partial

from torch_mlir import ir

from pipeline._frontends.common.ranged_entry import (
    Attributes,
    InputSizes,
    close_entry,
    define_entry,
    open_entry,
)
from pipeline._frontends.common.state import add_state, state_port
from pipeline._frontends.litert.control import only_tensors
from pipeline._frontends.litert.file import LiteRTModel, Signature
from pipeline._frontends.litert.node import Port
from pipeline._frontends.litert.shapes import default_size_hints
from pipeline._frontends.litert.variables import Usage, subgraph_usage
from pipeline._frontends.litert.walk import Walker
from pipeline._tensor_ops.tensor import Shape, check_size
from pipeline_errors import CompileError, ModelError
from pipeline_ir.attributes import CODES, NAME
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.traversal import body_of


def add_entry_point(
    module: ir.Module, name: str, model: LiteRTModel, signature: Signature, shapes: Mapping[str, Shape]
) -> None:
    if not signature.outputs and not subgraph_usage(model, signature.subgraph).written:
        raise ModelError(f"{signature.key} has no outputs")
    for shape in shapes.values():
        check_size(shape)
    try:
        define_entry(module, shapes, partial(_define, module, name, model, signature))
    except ModelError as error:
        raise type(error)(
            "\n".join([str(error), *default_size_hints(signature, shapes)])
        ) from error.__cause__


def _define(
    module: ir.Module, name: str, model: LiteRTModel, signature: Signature, sizes: InputSizes
) -> None:
    graph, walker = signature.subgraph, Walker(model)
    usage = subgraph_usage(model, graph)
    ports = [
        (graph.tensors.dtype(index), sizes.shapes[key], _attributes(key, graph.tensors.port(index)))
        for key, index in signature.inputs.items()
    ]
    function, arguments = open_entry(module, name, sizes, ports)
    with ir.InsertionPoint(body_of(function)), walker.reporting():
        _set_variables(walker, model, usage)
        inputs = dict(zip(signature.inputs.values(), arguments, strict=True))
        outputs = only_tensors(walker.run(graph, inputs, list(signature.outputs.values())))
    results = [
        (x, _attributes(key, graph.tensors.port(index)))
        for (key, index), x in zip(signature.outputs.items(), outputs, strict=True)
    ]
    state = [(x := walker.variables[key], state_port(key, x.dtype)) for key in usage.written]
    close_entry(function, results + state)


def _attributes(name: str, port: Port) -> Attributes:
    if port.dtype.kind == "c":
        raise CompileError(f"'{name}' is complex, which an input or an output cannot be")
    if (scales := port.quantization) is None or scales.axis is not None:
        return NAME.entry(name)
    return NAME.entry(name) | CODES.entry((float(scales.scale[0]), int(scales.zero[0])))


def _set_variables(walker: Walker, model: LiteRTModel, usage: Usage) -> None:
    """`CALL_ONCE` runs at compile time. A variable that only it assigns stays a constant."""
    if not usage.declared:
        return
    operators = (operator for graph in model.subgraphs for operator in graph.operators)
    for number in dict.fromkeys(operator.callees[0] for operator in operators if operator.op == "CALL_ONCE"):
        walker.run(model.subgraph(number), {}, ())
    everywhere = Usage()
    for signature in model.signatures:
        everywhere.add(subgraph_usage(model, signature.subgraph))
    for name in usage.declared:
        first = walker.variables[name] = walker.variables.get(name) or everywhere.unset_value(name)
        if name in everywhere.written:
            if (array := Evaluator().get(first.padded) if first.array is None else first.array) is None:
                raise CompileError(f"the first value of the variable {name} is not known at compile time")
            walker.variables[name] = add_state(name, first.dtype, first.shape, array.view(first.dtype))
