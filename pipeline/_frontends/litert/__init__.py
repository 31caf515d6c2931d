"""The LiteRT front end.

Each signature becomes an entry point. A quantized tensor is its codes throughout, and each operator is
decoded onto the shared tensor ops with the arithmetic of LiteRT's reference kernel.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.entries import entry_names
from pipeline._frontends.common.finishing import finish_module
from pipeline._frontends.common.ranged_entry import InputSizes, close_entry, define_entry, open_entry
from pipeline._frontends.common.shapes import ANONYMOUS, Shapes, fix_shapes
from pipeline._frontends.common.state import add_state, state_port
from pipeline._frontends.litert.file import Signature, read_model
from pipeline._frontends.litert.walk import Walker
from pipeline_ir.attributes import NAME
from pipeline_ir.traversal import body_of


def import_litert(path: Path, *, shapes: Sequence[Shapes], context: ir.Context) -> ir.Module:
    model = read_model(path)
    # Constants overflow and divide by zero as they would at run time, without a warning.
    with context, np.errstate(all="ignore"):
        module = ir.Module.create()
        for signature in model.signatures:
            names = entry_names(signature.key or "main", len(shapes))
            for name, given in zip(names, shapes or [{}], strict=True):
                own = {
                    key: signature.subgraph.tensors.default_shape(i) for key, i in signature.inputs.items()
                }
                declared = {key: [ANONYMOUS] * len(own[key]) if key in given else own[key] for key in own}
                define = partial(_add_entry_point, module, name, Walker(model), signature)
                define_entry(module, fix_shapes(declared, given), define)
        finish_module(module)
    return module


def _add_entry_point(
    module: ir.Module, name: str, walker: Walker, signature: Signature, sizes: InputSizes
) -> None:
    graph, tensors = signature.subgraph, signature.subgraph.tensors
    ports = [(tensors.dtype(i), sizes.shapes[key], NAME.entry(key)) for key, i in signature.inputs.items()]
    function, arguments = open_entry(module, name, sizes, ports)
    variables = {
        i: tensors.port(i) for op in graph.operators for i in op.inputs if i >= 0 and tensors.is_variable(i)
    }
    with ir.InsertionPoint(body_of(function)):
        inputs = dict(zip(signature.inputs.values(), arguments, strict=True))
        for index, port in variables.items():
            zero = int(port.quantization.zero[0]) if port.quantization and port.dtype == np.int8 else 0
            inputs[index] = add_state(port.name, port.dtype, tensors.default_shape(index), zero)
        results = walker.run(graph, inputs, [*signature.outputs.values(), *variables])
    attributes = [
        *map(NAME.entry, signature.outputs),
        *(state_port(x.name, x.dtype) for x in variables.values()),
    ]
    close_entry(function, list(zip(results, attributes, strict=True)))
