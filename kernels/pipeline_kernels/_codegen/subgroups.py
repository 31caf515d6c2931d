"""Numbers a workgroup's invocations so that the lanes of a subgroup are neighbours.

Shuffles and matrices rely on that, and Vulkan does not promise it of `LocalInvocationId`.
"""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline_ir import build


def number_by_subgroup(
    block: ir.Block, thread_ids: Sequence[ir.Operation], workgroup: int, size: int
) -> None:
    """Replaces `thread_ids` with `subgroup * size + lane`. A `size` of 0 is the driver's to choose."""
    with ir.InsertionPoint.at_block_begin(block):
        # Rounded up to a power of two, as a subgroup's size is.
        span = 1 << (workgroup - 1).bit_length()
        first = _apply("arith.muli", _builtin("gpu.subgroup_id"), size or span)
        if not size:
            first = build.apply("arith.shrui", first, _log_of_count())
        # The mask tells a driver the range, as `LocalInvocationId` would.
        number = _apply("arith.andi", build.apply("arith.addi", first, _builtin("gpu.lane_id")), span - 1)
        index = build.create("arith.index_cast", ir.IndexType.get(), [number])
    for op in thread_ids:
        op.result.replace_all_uses_with(index)
        op.erase()


def _log_of_count() -> ir.Value:
    """Of the number of subgroups, rounded up.

    `SubgroupSize` would not do: Intel's drivers and MoltenVK may run fewer lanes than it says.
    """
    odd = _apply("arith.subi", _apply("arith.muli", _builtin("gpu.num_subgroups"), 2), 1)
    return build.apply("spirv.GL.FindUMsb", odd)


def _builtin(name: str) -> ir.Value:
    return build.create("arith.index_cast", build.as_type("i32"), [build.create(name, ir.IndexType.get())])


def _apply(name: str, value: ir.Value, number: int) -> ir.Value:
    return build.apply(name, value, build.scalar(number, "i32"))
