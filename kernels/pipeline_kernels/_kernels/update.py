"""The kernel for a scatter or an inserted slice. It writes in place, and costs only what it writes."""

from dataclasses import dataclass

from pipeline_ir.build import DYNAMIC
from pipeline_ir.traversal import integers
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_kernels._analysis.index import Index, unflatten
from pipeline_kernels._analysis.ops import reshape_point, slice_point
from pipeline_kernels._emit import scalars
from pipeline_kernels._emit.kernel import Kernel
from pipeline_kernels._emit.memory import Write
from pipeline_kernels._kernels.config import Config


@dataclass(frozen=True, kw_only=True)
class UpdateConfig(Config):
    variant = "update"

    # How many neighbouring elements one invocation takes.
    width: int = 1

    def emit(self, kernel: Kernel) -> None:
        _emit(kernel, self)


def _emit(kernel: Kernel, config: UpdateConfig) -> None:
    ((result, stored),) = kernel.outputs.items()
    b, elements, op = kernel.b, kernel.elements, result.owner.operation
    source, _, *indexing = op.operands
    shape, size = shape_of(result), size_of(source)

    def scattered(point: tuple[Index, ...]) -> tuple[list[Index], dict[int, scalars.Scalar]]:
        axes, batch = integers(op, "scatter_dims"), shape_of(indexing[0])[:-1]
        window = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
        full = reshape_point(point, shape_of(source), batch + window)
        starts = {
            axis: elements.at(indexing[0], (*full[: len(batch)], Index(n))) for n, axis in enumerate(axes)
        }
        return list(full[len(batch) :]), starts

    def inserted(point: tuple[Index, ...]) -> tuple[list[Index], dict[int, scalars.Scalar]]:
        offsets = integers(op, "static_offsets")
        within = [
            i + (0 if at == DYNAMIC else at)
            for i, at in zip(slice_point(op, source, point), offsets, strict=True)
        ]
        axes = [axis for axis, offset in enumerate(offsets) if offset == DYNAMIC]
        return within, {axis: elements.at(value) for axis, value in zip(axes, indexing, strict=True)}

    width = config.width
    with kernel.invocations(max(1, -(-size // width)), config.workgroup) as (item, _, is_active):
        writes = []
        for position in (item * width + offset for offset in range(width if size else 0)):
            point = unflatten(position.clamp(0, size - 1), shape_of(source))
            target, starts = scattered(point) if op.name == "tensor.scatter" else inserted(point)
            wanted = is_active & b.below(position, size)
            for axis, start in starts.items():
                index = scalars.single(scalars.convert(start, type_of(indexing[0]), "index"))
                safe, is_valid = elements.checked_index(index, shape[axis] - target[axis].high, op)
                target[axis], wanted = target[axis] + safe, wanted & is_valid
            writes.append(Write(stored.layout.address(tuple(target)), elements.at(source, point), wanted))
        stored.store(writes)
