"""One functional exported program as an entry point."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import zip_longest

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument
from torch.fx import Node
from torch_mlir import ir

from pipeline._frontends.aten.call import Weight
from pipeline._frontends.common.ranged_entry import Attributes, InputSizes, close_entry, open_entry
from pipeline._frontends.pytorch.arrays import numpy_dtype, to_array
from pipeline._frontends.pytorch.block_scaled import Decoders
from pipeline._frontends.pytorch.graph_lowering import GraphLowering
from pipeline._frontends.pytorch.nodes import inputs_of, outputs_of, value_of
from pipeline._frontends.pytorch.refusals import Refusals, lower_or_refuse, refuse_what_has_no_lowering
from pipeline._frontends.pytorch.state import stored_tensors
from pipeline._frontends.pytorch.symbols import TracedSizes
from pipeline._tensor_ops.complex_numbers import Complex
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError
from pipeline_ir.attributes import CHANGES, INITIAL, NAME, STATE
from pipeline_ir.constants import make_attribute, make_constant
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
    stored, specs = stored_tensors(program), inputs_of(program)
    arguments = {
        node: NAME.entry(node.name)
        for node, spec in specs.items()
        if spec.kind == InputKind.USER_INPUT and isinstance(spec.arg, TensorArgument)
    }
    weights = {}
    for node, spec in specs.items():
        if spec.target in state:
            arguments[node] = _state_attributes(state[spec.target], stored[spec.target])
        elif spec.target in stored:
            weights[node] = partial(_weight, spec.target, stored[spec.target], decoders)
    shapes = {node: sizes.shapes.get(node.name, tuple(value_of(node).shape)) for node in arguments}
    ports = [(numpy_dtype(value_of(node).dtype), shapes[node], own) for node, own in arguments.items()]
    function, inputs = open_entry(module, name, sizes, ports)
    symbols = TracedSizes((value_of(node), shape) for node, shape in shapes.items())
    with ir.InsertionPoint(body_of(function)):
        if sizes.symbols:
            with refusals.collecting():
                symbols.require_what_tracing_assumed(program.graph)
        lowering = GraphLowering(symbols, dict(zip(arguments, inputs, strict=True)), weights)
        lower_or_refuse(lowering, program.graph, refusals)
        refusals.raise_all()
        outputs = enumerate(_outputs(program, state, list(arguments)))
        close_entry(function, [(_result(lowering, output, n), own) for n, (output, own) in outputs])


def _outputs(
    program: ExportedProgram, state: Mapping[str, str], inputs: Sequence[Node]
) -> list[tuple[object, Attributes]]:
    """What the model returns, and then the new values of its state and of the inputs that it changes."""
    returned = [node for node, spec in outputs_of(program) if spec.kind == OutputKind.USER_OUTPUT]
    # A function that only changes state or its inputs returns nothing.
    if program.call_spec.out_spec.is_leaf() and returned == [None]:
        returned = []
    results = [
        (node, NAME.entry(key) if key else {}) for node, key in zip_longest(returned, _output_names(program))
    ]
    for node, spec in outputs_of(program):
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            position = [given.name for given in inputs].index(spec.target)
            results.append((node, CHANGES.entry(position)))
        elif spec.target in state:
            results.append((node, STATE.entry(state[spec.target])))
    return results


def _result(lowering: GraphLowering, output: object, position: int) -> Tensor:
    """A number is returned as a tensor of rank zero."""
    if not isinstance(output, Node | int | float):
        raise CompileError(f"output {position} of the model is {output!r}. Return only tensors and numbers")
    value = lowering.value(output) if isinstance(output, Node) else output
    if isinstance(value, Complex):
        raise CompileError(f"output {position} of the model is complex. Return torch.view_as_real of it")
    return value if isinstance(value, Tensor) else constant(value)


def _output_names(program: ExportedProgram) -> list[str]:
    """The keys, where the model returns a flat dict."""
    tree = program.call_spec.out_spec
    keys = tree.context if tree is not None and isinstance(tree.context, list) else []
    return keys if all(isinstance(key, str) for key in keys) and keys and len(keys) == tree.num_leaves else []


def _weight(name: str, tensor: torch.Tensor, decoders: Decoders) -> Tensor | Complex:
    with ir.Location.name(name):
        if name in decoders:
            return decoders[name]()
        array = to_array(tensor)
        if array.dtype.kind == "c":
            return Complex(constant(array.real), constant(array.imag))
        if array.size <= 1:
            return constant(array)
        return Weight(make_constant(array), array.dtype, lambda: array).named(name)


def _state_attributes(name: str, value: torch.Tensor) -> Attributes:
    attributes: Attributes = STATE.entry(name)
    array = to_array(value)
    if array.reshape(-1).view("u1").any():
        INITIAL.set(attributes, make_attribute(array))
    return attributes
