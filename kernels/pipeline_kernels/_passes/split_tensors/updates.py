"""An update in place, as steps that each read one part of its source and write within one binding."""

from collections.abc import Iterator, Sequence

from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.attributes import VALID_UPDATES
from pipeline_ir.build import DYNAMIC
from pipeline_ir.editing import before, clone_ops
from pipeline_ir.traversal import integers
from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.extents import box_of
from pipeline_kernels._passes.split_tensors.rebuild import note_extents
from pipeline_kernels._passes.split_tensors.slices import Slice, extents_in, lengths, replaced, span, whole
from pipeline_kernels._passes.split_tensors.storage import Storage, bytes_of


def keep_rank(update: ir.Operation) -> None:
    """Gives the source of an inserted slice the axes of size 1 that it lacks."""
    if update.name == "tensor.insert_slice":
        with before(update):
            update.operands[0] = tensors.reshape(update.operands[0], integers(update, "static_sizes"))


def steps_of(
    update: ir.Operation, parts: Sequence[Slice], storage: Storage
) -> Iterator[tuple[ir.Value, range | None]]:
    """Adds an update for each step, and gives its result and what it may write. Its source is in `parts`."""
    source, destination = update.operands[0], update.operands[1]
    if update.name == "tensor.scatter" and storage.is_large(source):
        entire = whole(shape_of(source))
        rows = max(len(entire[0]) * storage.limit // 2 // bytes_of(source), 1)
        parts = [replaced(entire, 0, entire[0][start : start + rows]) for start in entire[0][::rows]]
    for part in parts:
        with before(update):
            sliced = tensors.take_ranges(source, part)
            if sliced != source:
                note_extents(sliced, [extents_in(box_of(source), part)])
            step, written = (_scatter if update.name == "tensor.scatter" else _insert)(update, sliced, part)
        if bytes_of(destination) <= storage.limit:
            yield step, None
        else:
            length = storage.reach // bytes_of(destination, 1)
            yield from ((step, written[start : start + length]) for start in range(0, len(written), length))


def _scatter(update: ir.Operation, source: ir.Value, part: Slice) -> tuple[ir.Value, range]:
    _, destination, indices = update.operands
    indices = tensors.take_ranges(indices, replaced(whole(shape_of(indices)), 0, part[0]))
    (step,) = clone_ops([update], {})
    step.operands[0], step.operands[2] = source, indices
    VALID_UPDATES.remove(step)
    return step.result, range(size_of(destination))


def _insert(update: ir.Operation, source: ir.Value, part: Slice) -> tuple[ir.Value, range]:
    _, destination, *computed = update.operands
    offsets, written, strides = list[int | ir.Value](), list[range](), integers(update, "static_strides")
    for offset, x, stride, size in zip(
        integers(update, "static_offsets"), part, strides, shape_of(destination), strict=True
    ):
        if offset == DYNAMIC:
            offsets.append(build.apply("arith.addi", computed.pop(0), build.index(x.start * stride)))
            written.append(range(size))
        else:
            offsets.append(offset + x.start * stride)
            written.append(range(offset + x.start * stride, offset + x[-1] * stride + 1))
    step = tensors.insert_slice(source, destination, offsets, lengths(part), strides)
    return step, span(tuple(written), shape_of(destination))
