"""The kernel for scatters and inserted slices. It writes in place, and costs only what it writes."""

from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.attributes import MAY_SKIP
from pipeline_ir.build import DYNAMIC
from pipeline_ir.ranges import SKIPPED
from pipeline_ir.sizes import maximum
from pipeline_ir.traversal import integers, producer
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_kernels._analysis.extents import box_of, flattened
from pipeline_kernels._analysis.index import Index, Point, unflatten
from pipeline_kernels._analysis.ops import UPDATES, reshape_point, slice_point, written_value
from pipeline_kernels._codegen import scalars
from pipeline_kernels._codegen.elements import Elements
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import Write, address_of
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._codegen.scalars import Scalar
from pipeline_kernels._kernels.config import Config

# A point of an update's destination, and the run-time offsets that some of its axes still lack.
_Target = tuple[list[Index], dict[int, Scalar]]


@dataclass(frozen=True, kw_only=True)
class UpdateConfig(Config):
    family = "update"

    # How many neighbouring elements one invocation takes.
    width: int = 1

    def emit(self, kernel: Kernel) -> None:
        _emit(kernel, self)


def _emit(kernel: Kernel, config: UpdateConfig) -> None:
    call_sizes, width = kernel.call_sizes, config.width
    sources = {result: written_value(result) for result in kernel.outputs}
    extents = {result: flattened(box_of(source)) for result, source in sources.items()}
    count = maximum(1, *(-(-extent.valid // width) for extent in extents.values()))
    with kernel.invocations(count, config.workgroup) as (item, _, is_active):
        for result, source in sources.items():
            size, writes = size_of(source), []
            for position in (item * width + offset for offset in range(width if size else 0)):
                point = unflatten(call_sizes.place(extents[result], position), shape_of(source))
                wanted = is_active & call_sizes.has(extents[result], position)
                writes.append(computed(kernel, result, point, wanted))
            kernel.outputs[result].store(writes)


def computed(kernel: Kernel, result: ir.Value, point: Point, wanted: Reg) -> Write:
    return write_to(kernel, result, point, kernel.elements.at(written_value(result), point), wanted)


def write_to(kernel: Kernel, result: ir.Value, point: Point, scalar: Scalar, wanted: Reg) -> Write:
    """The write of an element of a dispatch's result. For an update, `point` is in its source."""
    layout, op = kernel.outputs[result].layout, producer(result, *UPDATES)
    if op is None:
        return Write(address_of(layout, point), scalar, wanted)
    target, starts = (_scattered if op.name == "tensor.scatter" else _inserted)(kernel.elements, op, point)
    is_kept = kernel.b.all_of([~_is_skipped(start) for start in starts.values() if MAY_SKIP.is_on(op)])
    for axis, start in starts.items():
        index = is_kept.select(scalars.as_word(start, type_of(op.operands[2])), 0)
        start_count = shape_of(result)[axis] - (1 if op.name == "tensor.scatter" else _span(op, axis)) + 1
        safe, is_valid = kernel.elements.checked_index(index, start_count, op)
        target[axis], wanted = target[axis] + safe, wanted & is_valid
    return Write(address_of(layout, tuple(target)), scalar, wanted & is_kept)


def _is_skipped(coordinate: Scalar) -> Reg:
    low, *high = scalars.to_registers([coordinate])
    return low.builder.all_of([low.equals(SKIPPED), *(word.equals(-1) for word in high)])


def _span(op: ir.Operation, axis: int) -> int:
    """From the first element of an inserted slice to its last. All of it must fit, or none is written."""
    return (integers(op, "static_sizes")[axis] - 1) * integers(op, "static_strides")[axis] + 1


def _scattered(elements: Elements, op: ir.Operation, point: Point) -> _Target:
    source, destination, indices = op.operands
    axes, batch = integers(op, "scatter_dims"), shape_of(indices)[:-1]
    window = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape_of(destination)))
    full = reshape_point(point, shape_of(source), batch + window)
    starts = {axis: elements.at(indices, (*full[: len(batch)], Index(n))) for n, axis in enumerate(axes)}
    return list(full[len(batch) :]), starts


def _inserted(elements: Elements, op: ir.Operation, point: Point) -> _Target:
    source, _, *dynamic = op.operands
    offsets = integers(op, "static_offsets")
    pairs = zip(slice_point(op, source, point), offsets, strict=True)
    axes = [axis for axis, offset in enumerate(offsets) if offset == DYNAMIC]
    starts = {axis: elements.at(value) for axis, value in zip(axes, dynamic, strict=True)}
    return [index + (0 if offset == DYNAMIC else offset) for index, offset in pairs], starts
