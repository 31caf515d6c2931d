"""The kernel for any fused ops: each invocation computes a few neighbouring elements of each result."""

import math
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.layout import VECTOR_BYTES, Layout
from pipeline_ir.sizes import maximum
from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.extents import box_of, flattened
from pipeline_kernels._analysis.index import Index, Point, unflatten
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import Write
from pipeline_kernels._kernels.config import Config


@dataclass(frozen=True, kw_only=True)
class GeneralConfig(Config):
    family = "general"

    # How many neighbouring elements one invocation takes.
    width: int = 1

    def emit(self, kernel: Kernel) -> None:
        _emit(kernel, self)


def _emit(kernel: Kernel, config: GeneralConfig) -> None:
    b = kernel.b
    results = {value: stored for value, stored in kernel.outputs.items() if size_of(value)}
    # Enough to fill a word, so that no two invocations share one.
    width = max([config.width, *(32 // stored.layout.bits for stored in results.values())])
    extents = {
        value: flattened(tuple(box_of(value)[axis] for axis in stored.layout.order))
        for value, stored in results.items()
    }
    count = maximum(*(-(-extent.valid // width) for extent in extents.values())) if results else 1
    with kernel.invocations(count, config.workgroup) as (item, _, is_active):
        for value, stored in results.items():
            size, layout, extent = size_of(value), stored.layout, extents[value]
            items = [item * width + offset for offset in range(width)]
            positions = (
                items
                if extent.is_prefix
                else [kernel.call_sizes.place(extent, position) for position in items]
            )
            points = [_point_at(position.clamp(0, size - 1), value, layout) for position in positions]
            if layout.is_part or layout.is_tiled or not extent.is_prefix:
                wanted = [is_active & kernel.call_sizes.has(extent, position) for position in items]
                kernel.write(value, points, wanted)
                continue
            # What lies past the last element is this tensor's own padding, up to the end of a vector.
            run = math.gcd(width, VECTOR_BYTES * 8 // layout.bits)
            wanted = [is_active & b.below(position // run, -(-size // run)) for position in positions]
            elements = (kernel.elements.at(value, point) for point in points)
            stored.store([Write(*fields) for fields in zip(positions, elements, wanted, strict=True)])


def _point_at(position: Index, value: ir.Value, layout: Layout) -> Point:
    """Counts in the order of memory, so that neighbours write neighbouring words."""
    shape = shape_of(value)
    indices = dict(
        zip(layout.order, unflatten(position, [shape[axis] for axis in layout.order]), strict=True)
    )
    return tuple(indices[axis] for axis in range(len(shape)))
