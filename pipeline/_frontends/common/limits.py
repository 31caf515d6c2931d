"""The size past which a model is refused, before anything is allocated for it."""

import math

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.control import blocks_of
from pipeline_ir.locations import describe_location
from pipeline_ir.ranges import smaller_bounds, symbols_in
from pipeline_ir.values import shape_of

# Kernels index with signed 32-bit integers.
MAX_ELEMENTS = 2**31 - 1


def check_tensor_sizes(module: ir.Module) -> None:
    for function in module.body.operations:
        for block in blocks_of(function.operation):
            for value in [*block.arguments, *(result for op in block.operations for result in op.results)]:
                shape = shape_of(value)
                if math.prod(size for size in shape if size >= 0) > MAX_ELEMENTS:
                    sizes = "x".join("?" if size < 0 else str(size) for size in shape)
                    raise CompileError(
                        f"{describe_location(value.location)}: a tensor of shape "
                        f"{sizes} is past the limit of {MAX_ELEMENTS:,} elements"
                        + smaller_bounds(symbols_in(function.operation))
                    )
