"""One functional exported program as a function of the torch dialect."""

from collections.abc import Mapping
from functools import partial
from itertools import zip_longest

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument
from torch.fx import Node
from torch_mlir import ir
from torch_mlir.extras import fx_importer

from pipeline._frontends.functions import create_function, update_type
from pipeline._frontends.pytorch.arrays import numpy_dtype, to_array
from pipeline._frontends.pytorch.block_scaled import Decoders
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.locations import node_location
from pipeline._frontends.pytorch.state import stored_tensors
from pipeline._frontends.torch_values import from_builtin, literal, vtensor_type
from pipeline_errors import CompileError
from pipeline_ir import signature
from pipeline_ir.constants import make_attribute
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import body_of


class _Types(fx_importer.ContextCache):  # type: ignore[misc]
    def get_node_location(self, node: Node) -> ir.Location:
        return node_location(node)


def import_program(
    module: ir.Module, name: str, program: ExportedProgram, state: Mapping[str, str], decoders: Decoders
) -> None:
    """Adds a function from the inputs and the state to the outputs and the new state."""
    _refuse_what_has_no_lowering(program)
    with reported_as(CompileError, "a strided view cannot be imported"):
        fx_importer.rewrite_as_strided(program.graph)
    nodes = {node.name: node for node in program.graph.nodes}
    stored, specs = stored_tensors(program), program.graph_signature.input_specs
    arguments = {
        nodes[spec.arg.name]: {signature.NAME: ir.StringAttr.get(spec.arg.name)}
        for spec in specs
        if spec.kind == InputKind.USER_INPUT and isinstance(spec.arg, TensorArgument)
    }
    for spec in specs:
        if spec.target in state:
            arguments[nodes[spec.arg.name]] = _state_attributes(state[spec.target], stored[spec.target])
    types = [vtensor_type(node.meta["val"].shape, numpy_dtype(node.meta["val"].dtype)) for node in arguments]
    function = create_function(module, name, types)
    body, context = body_of(function), module.context
    importer = fx_importer.GraphNodeImporter(
        fx_importer.FxImporter(module=module), context, _Types(context), body
    )
    for node, argument in zip(arguments, body.arguments, strict=True):
        importer.bind_node_value(node, argument)
    for spec in specs:
        if spec.target in stored and spec.target not in state:
            importer.bind_node_value(
                nodes[spec.arg.name], partial(_weight, body, spec.target, stored[spec.target], decoders)
            )
    for node in program.graph.nodes:
        if node.op == "call_function":
            with reported_as(CompileError, f"{_describe(node)} cannot be imported"):
                importer.import_nodes([node])

    outputs = list(
        zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
    )
    returned = [node for spec, node in outputs if spec.kind == OutputKind.USER_OUTPUT]
    results = [
        (node, {signature.NAME: ir.StringAttr.get(key)} if key else {})
        for node, key in zip_longest(returned, _output_names(program))
        if isinstance(node, Node)
    ]
    results += [
        (node, {signature.STATE: ir.StringAttr.get(state[spec.target])})
        for spec, node in outputs
        if spec.kind != OutputKind.USER_INPUT_MUTATION and spec.target in state
    ]
    with ir.InsertionPoint(body):
        ir.Operation.create(
            "func.return", operands=[importer.resolve_node_value(node) for node, _ in results]
        )
    update_type(function)
    signature.set_argument_attributes(function, list(arguments.values()))
    signature.set_result_attributes(function, [attributes for _, attributes in results])


def _describe(node: Node) -> str:
    op = node.args[1] if node.target is torch.ops.higher_order.with_effects else node.target
    return f"{describe_location(node_location(node))}: {op}"


def _refuse_what_has_no_lowering(program: ExportedProgram) -> None:
    problems: dict[object, str] = {}
    for node in program.graph.nodes:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            problems.setdefault(node.target, f"{_describe(node)} is not supported")
        elif torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            hint = "draws random numbers, which is not supported. Was the model exported without .eval()?"
            problems.setdefault(node.target, f"{_describe(node)} {hint}")
        elif not problems and not all(
            str(size).isdigit() for size in getattr(node.meta.get("val"), "shape", ())
        ):
            problems[node.target] = f"{_describe(node)} is not supported: its shape depends on the data"
    if problems:
        raise CompileError("\n".join(problems.values()))


def _output_names(program: ExportedProgram) -> list[str]:
    """The keys, where the model returns a flat dict."""
    tree = program.call_spec.out_spec
    keys = tree.context if tree is not None and isinstance(tree.context, list) else []
    return keys if all(isinstance(key, str) for key in keys) and keys and len(keys) == tree.num_leaves else []


def _weight(body: ir.Block, name: str, tensor: torch.Tensor, decoders: Decoders) -> ir.Value:
    with ir.InsertionPoint(body), ir.Location.name(name):
        if name in decoders:
            return from_builtin(decoders[name](), vtensor_type(tensor.shape, numpy_dtype(tensor.dtype)))
        return literal(to_array(tensor))


def _state_attributes(name: str, value: torch.Tensor) -> dict[str, ir.Attribute]:
    attributes: dict[str, ir.Attribute] = {signature.STATE: ir.StringAttr.get(name)}
    array = to_array(value)
    if array.reshape(-1).view("u1").any():
        attributes[signature.INITIAL] = make_attribute(array)
    return attributes
