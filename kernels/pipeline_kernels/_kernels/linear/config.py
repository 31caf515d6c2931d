"""What the configurations of the linear's families share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

from pipeline_ir.blocks import BLOCK
from pipeline_ir.layout import power_of_two
from pipeline_ir.sizes import Dim, Extent, least, maximum
from pipeline_kernels._analysis.blocks import LEAST_SHARE
from pipeline_kernels._analysis.gathers import block_experts
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.reductions.prologue import hold_prologue, write_for_others
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import MAX_SIDE, MAX_TILE, Target


@dataclass(frozen=True, kw_only=True)
class LinearConfig(Config):
    """Each workgroup computes part of one of the dispatch's linears."""

    # The tile of the result.
    rows: int = 1
    columns: int = 1

    @abstractmethod
    def legal(self, linears: list[Linear], options: KernelOptions) -> LinearConfig:
        """The nearest configuration that the problem and the target allow, in any family."""

    @abstractmethod
    def workgroups(self, linear: Linear, target: Target) -> Dim:
        """They are numbered batch by batch."""

    @abstractmethod
    def emit_workgroup(self, kernel: Kernel, linear: Linear, workgroup: Index, local: Index) -> None: ...

    def emit(self, kernel: Kernel) -> None:
        linears = [replace(linear, row_limit=kernel.row_limit) for linear in Linear.all_in(kernel.function)]
        counts = [self.workgroups(linear, kernel.target) for linear in linears]
        others = [value for value in kernel.outputs if not any(value in linear.outputs for linear in linears)]
        counts[0] = maximum(counts[0], 1) if others else counts[0]
        with kernel.launch(sum(counts), self.workgroup) as (workgroup, local):
            hold_prologue(kernel, local)
            kernel.share_out(
                workgroup, counts, lambda n, number: self._emit_part(kernel, linears[n], number, local)
            )
            # Other results follow from the prologue alone. The workgroups that every call runs write them.
            sure = least(sum(counts))
            for result in others:
                with kernel.b.when(kernel.b.below(workgroup, sure)):
                    write_for_others(kernel, result, workgroup.clamp(0, sure - 1) * self.workgroup + local)

    def _emit_part(self, kernel: Kernel, linear: Linear, workgroup: Index, local: Index) -> None:
        """Of sorted rows, the empty blocks come last. So a workgroup whose first block is one has no work."""
        experts, (batches, *others) = block_experts(kernel.function), linear.extents
        if experts is None or experts.loop_sizes != (batches.padded,) or not batches.is_prefix:
            return self.emit_workgroup(kernel, linear, workgroup, local)
        # The grid already stops at the call's last block, so the shader need not know their number.
        linear = replace(linear, extents=(Extent.whole(batches.padded), *others))
        per_block = -(-self.workgroups(linear, kernel.target) // batches.padded)
        block, _ = kernel.call_sizes.unflatten(workgroup, (batches.padded, per_block))
        first_slot = kernel.elements.register(experts.operands[0], *experts.point_of(0, (block,)))
        with kernel.b.when(first_slot >= 0):
            self.emit_workgroup(kernel, linear, workgroup, local)

    def _within_limits(self, linears: list[Linear], target: Target) -> Self:
        columns = max(1, min(self.columns, MAX_SIDE, max(linear.sizes.columns for linear in linears)))
        return replace(
            self,
            rows=max(1, min(self.rows, MAX_SIDE, linears[0].sizes.rows, MAX_TILE // columns)),
            columns=columns,
            workgroup=power_of_two(min(self.workgroup, target.max_workgroup_size)),
            narrow_indices=self.narrow_indices and "int16" in target.features,
        )


def writes_blocks(linears: list[Linear]) -> bool:
    """Whether neighbouring invocations have to hold each block of a row between them."""
    return any(linear.block_reductions for linear in linears)


@dataclass(frozen=True, kw_only=True)
class TileConfig(LinearConfig):
    """Each invocation holds a tile in its registers."""

    # How many steps of the sum one iteration of the loop takes.
    depth: int = 4
    # Multiplies four pairs of bytes in one instruction.
    packed_dot: bool = False

    def _holding_blocks(self, linears: list[Linear]) -> Self:
        """With tiles that divide a block, if there are any to write, and enough of them for one."""
        if not writes_blocks(linears):
            return self
        columns = max(LEAST_SHARE, power_of_two(self.columns))
        return replace(self, columns=columns, workgroup=max(self.workgroup, BLOCK // columns))

    def _least_across(self, linears: list[Linear]) -> int:
        """How many neighbouring tiles of a workgroup must lie along the columns."""
        return -(-BLOCK // self.columns) if writes_blocks(linears) else 1

    def _within_limits(self, linears: list[Linear], target: Target) -> Self:
        first, shortest = linears[0].contractions[0], min(linear.sizes.depth for linear in linears)
        return replace(
            super()._within_limits(linears, target),
            depth=max(1, min(self.depth, MAX_SIDE, shortest)),
            packed_dot=self.packed_dot and first.is_int8 and "int8_dot" in target.features,
        )
