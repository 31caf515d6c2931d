"""The LiteRT front end.

Each signature becomes an entry point. A quantized tensor is its codes throughout, and each operator is
decoded onto the shared tensor ops with the arithmetic of LiteRT's reference kernel.

    file, tensors, sparse     the flatbuffer
    walk, lowering, node      from operator to operator
    control, counters, lists  branches and loops
    variables                 state
    ops, codes, products      the builtin ops: on floats, on quantized tensors, and those with weights
    custom, unknown           the custom ops that have a lowering, and all ops that have none
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.entries import entry_names
from pipeline._frontends.common.finishing import finish_module
from pipeline._frontends.common.shapes import Shapes, for_each_model
from pipeline._frontends.litert.entry import add_entry_point
from pipeline._frontends.litert.file import LiteRTModel, read_model
from pipeline._frontends.litert.shapes import input_shapes
from pipeline._tensor_ops.tensor import Shape
from pipeline_errors import CompileError


def import_litert(
    source: Path | bytes | LiteRTModel, *, shapes: Sequence[Shapes], context: ir.Context
) -> ir.Module:
    model = read_model(source)
    signatures = {signature.key: signature for signature in model.signatures}

    def variants(key: str, own: Sequence[Shapes]) -> list[dict[str, Shape]]:
        return [input_shapes(signatures[key], given, model.signatures) for given in own or [{}]]

    refusals: list[CompileError] = []
    # Constants overflow and divide by zero as they would at run time, without a warning.
    with context, np.errstate(all="ignore"):
        module = ir.Module.create()
        for key, own in for_each_model(signatures, shapes, variants).items():
            try:
                for name, inputs in zip(entry_names(key, len(own)), own, strict=True):
                    add_entry_point(module, name, model, signatures[key], inputs)
            except CompileError as error:
                refusals.append(error)
        if refusals:
            lines = dict.fromkeys(line for error in refusals for line in str(error).splitlines())
            raise type(refusals[0])("\n".join(lines))
        finish_module(module)
    return module
