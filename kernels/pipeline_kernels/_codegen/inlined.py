"""A dispatch's kernel as a part of a larger shader, of which just one workgroup runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from torch_mlir import ir

from pipeline_ir.attributes.records import Placement
from pipeline_ir.sizes import Dim, most
from pipeline_kernels._analysis.bindings import BindingOffset
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Kind
from pipeline_kernels._targets import Target


class Host(NamedTuple):
    """What the larger shader provides."""

    workgroup: int
    access: Callable[[Placement], BindingOffset]
    buffer: Callable[[int, Kind], ir.Value]


class InlinedKernel(Kernel):
    """The host's invocations play those of this kernel's workgroups, in as many *rounds* as that takes."""

    def __init__(
        self,
        host: Host,
        function: ir.Operation,
        placements: Sequence[Placement],
        target: Target,
        block: ir.Block,
        *,
        row_limit: int,
    ) -> None:
        self.host, self.rounds = host, 0
        super().__init__(function, placements, target, block, narrow_indices=False, row_limit=row_limit)

    @property
    def fits(self) -> bool:
        """Whether the code is right in its host. A workgroup that waits at a barrier must be all of it."""
        host, own = self.host.workgroup, self.workgroup
        is_aligned = host == own if self.shared_memory else host % own == 0 or own % host == 0
        return is_aligned and not self.subgroup and self.min_subgroup <= host

    @contextmanager
    def launch(self, count: Dim, size: int) -> Iterator[tuple[Index, Index]]:
        b, width, workgroups = self.b, self.host.workgroup, max(most(count), 1)
        self.workgroup, self.rounds = size, -(-workgroups * size // width)
        with b.each_of(self.rounds, self.call_sizes.limit(-(-count * size // width), self.rounds)) as turn:
            invocation = turn * width + self._id("gpu.thread_id", 0, width)
            with b.when(self.call_sizes.below(invocation // size, count)):
                yield b.bind(b.index(invocation // size), workgroups), invocation % size
            if self.shared_memory:
                self.barrier()

    def _accesses(self, placements: Sequence[Placement]) -> list[BindingOffset]:
        return list(map(self.host.access, placements))

    def _buffer(self, binding: int, kind: Kind) -> ir.Value:
        return self.host.buffer(binding, kind)
