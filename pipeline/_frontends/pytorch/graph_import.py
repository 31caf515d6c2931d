"""One functional exported program as a function of the torch dialect."""

from collections.abc import Mapping
from functools import partial
from itertools import zip_longest

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument
from torch.fx import Node
from torch_mlir import ir

from pipeline._frontends.common.functions import create_function, update_type
from pipeline._frontends.common.ranged_entry import InputSizes, shape_attributes
from pipeline._frontends.common.torch_values import from_builtin, literal, vtensor_type
from pipeline._frontends.pytorch.arrays import numpy_dtype, to_array
from pipeline._frontends.pytorch.block_scaled import Decoders
from pipeline._frontends.pytorch.graph_lowering import GraphLowering
from pipeline._frontends.pytorch.refusals import Refusals, lower_or_refuse, refuse_what_has_no_lowering
from pipeline._frontends.pytorch.state import stored_tensors
from pipeline._frontends.pytorch.symbols import Symbols
from pipeline._tensor_ops.tensor import Shape
from pipeline_errors import CompileError
from pipeline_ir import signature
from pipeline_ir.constants import make_attribute
from pipeline_ir.sizes import most
from pipeline_ir.traversal import body_of


def import_program(
    module: ir.Module,
    name: str,
    program: ExportedProgram,
    state: Mapping[str, str],
    decoders: Decoders,
    sizes: InputSizes,
) -> None:
    """Adds a function from the inputs and the state to the outputs and the new state."""
    refusals = Refusals()
    with refusals.collecting():
        refuse_what_has_no_lowering(program.graph)
    nodes = {node.name: node for node in program.graph.nodes}
    stored, specs = stored_tensors(program), program.graph_signature.input_specs
    arguments = {
        nodes[spec.arg.name]: {signature.NAME: ir.StringAttr.get(spec.arg.name)}
        for spec in specs
        if spec.kind == InputKind.USER_INPUT and isinstance(spec.arg, TensorArgument)
    }
    positions = {node.name: position for position, node in enumerate(arguments)}
    for spec in specs:
        if spec.target in state:
            arguments[nodes[spec.arg.name]] = _state_attributes(state[spec.target], stored[spec.target])
    shapes = {node: sizes.shapes.get(node.name, tuple(node.meta["val"].shape)) for node in arguments}
    types = [vtensor_type(list(map(most, shapes[x])), numpy_dtype(x.meta["val"].dtype)) for x in arguments]
    function = create_function(module, name, types)
    signature.set_argument_attributes(
        function, [x | shape_attributes(shapes[node]) for node, x in arguments.items()]
    )
    sizes.declare(function)
    body, symbols = body_of(function), Symbols((node.meta["val"], shape) for node, shape in shapes.items())
    if sizes.symbols:
        with ir.InsertionPoint(body), refusals.collecting():
            symbols.require_what_tracing_assumed(program.graph)
    lowering = GraphLowering(module, body, symbols)
    for node, argument in zip(arguments, body.arguments, strict=False):
        lowering.bind_input(node, argument, shapes[node])
    for spec in specs:
        if spec.target in decoders:
            lowering.bind(
                nodes[spec.arg.name], partial(_decoded, body, spec.target, stored[spec.target], decoders)
            )
        elif spec.target in stored and spec.target not in state:
            lowering.bind_weight(nodes[spec.arg.name], spec.target, partial(to_array, stored[spec.target]))
    lower_or_refuse(lowering, program.graph, refusals)
    refusals.raise_all()

    outputs = list(
        zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
    )
    returned = [node for spec, node in outputs if spec.kind == OutputKind.USER_OUTPUT]
    # A function that only changes state or its inputs returns nothing.
    if program.call_spec.out_spec.is_leaf() and returned == [None]:
        returned = []
    results = [
        (node, {signature.NAME: ir.StringAttr.get(key)} if key else {})
        for node, key in zip_longest(returned, _output_names(program))
    ]
    for spec, node in outputs:
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            results.append((node, {signature.CHANGES: signature.changes(positions[spec.target])}))
        elif spec.target in state:
            results.append((node, {signature.STATE: ir.StringAttr.get(state[spec.target])}))
    with ir.InsertionPoint(body):
        values = [_result(lowering, each, position) for position, (each, _) in enumerate(results)]
        ir.Operation.create("func.return", operands=[value for value, _ in values])
    update_type(function)
    pairs = zip(results, values, strict=True)
    signature.set_result_attributes(
        function, [known | shape_attributes(shape) for (_, known), (_, shape) in pairs]
    )


def _result(lowering: GraphLowering, output: object, position: int) -> tuple[ir.Value, Shape]:
    """A number is returned as a tensor of rank zero."""
    if isinstance(output, Node):
        return lowering.result(output)
    if isinstance(output, int | float):
        return literal(np.array(output)), ()
    raise CompileError(f"output {position} of the model is {output!r}. Return only tensors and numbers")


def _output_names(program: ExportedProgram) -> list[str]:
    """The keys, where the model returns a flat dict."""
    tree = program.call_spec.out_spec
    keys = tree.context if tree is not None and isinstance(tree.context, list) else []
    return keys if all(isinstance(key, str) for key in keys) and keys and len(keys) == tree.num_leaves else []


def _decoded(body: ir.Block, name: str, tensor: torch.Tensor, decoders: Decoders) -> ir.Value:
    with ir.InsertionPoint(body), ir.Location.name(name):
        return from_builtin(decoders[name](), vtensor_type(tensor.shape, numpy_dtype(tensor.dtype)))


def _state_attributes(name: str, value: torch.Tensor) -> dict[str, ir.Attribute]:
    attributes: dict[str, ir.Attribute] = {signature.STATE: ir.StringAttr.get(name)}
    array = to_array(value)
    if array.reshape(-1).view("u1").any():
        attributes[signature.INITIAL] = make_attribute(array)
    return attributes
