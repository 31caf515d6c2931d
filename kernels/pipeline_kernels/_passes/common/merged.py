"""One shader for a small loop or branch: a single workgroup runs all its dispatches, with barriers between.

A launch takes a limited number of steps, so that no driver cuts it short. A loop therefore has two words of
*progress*: the steps that it may take in all, which the host writes, and those that it has taken so far.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from torch_mlir import ir

from pipeline_ir import ranges
from pipeline_ir.attributes import MERGED, PLACEMENT, PROGRESS
from pipeline_ir.attributes.records import Launch, Merged, Placement
from pipeline_ir.control import function_of, graphs
from pipeline_ir.remembering import lazy
from pipeline_ir.sizes import Dim
from pipeline_ir.traversal import body_of, functions_by_name, top_level_ops
from pipeline_kernels._analysis.bindings import BindingOffset, BoundRange, placements_of, ranges_of
from pipeline_kernels._analysis.control import Control, controls_among
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._analysis.variants import selectors_of, variants_of
from pipeline_kernels._codegen.builder import KernelBuilder
from pipeline_kernels._codegen.call_sizes import CallSizes
from pipeline_kernels._codegen.inlined import Host, InlinedKernel
from pipeline_kernels._codegen.kernel import buffer_argument, style_for
from pipeline_kernels._codegen.lowering import lower, make_coherent, new_kernel_module, wait_for_buffers
from pipeline_kernels._codegen.memory import subscript
from pipeline_kernels._codegen.registers import Kind, Reg
from pipeline_kernels._codegen.subgroups import number_by_subgroup
from pipeline_kernels._kernels.selection import configs_of
from pipeline_kernels._passes.common.calls import Callees, callee_name, callees, calls_by_callee, with_regions
from pipeline_kernels._targets import Target


class Contents:
    """What lies in a loop or a branch, however deep, once its memory is planned."""

    def __init__(self, control: Control, callee_of: Callees) -> None:
        self.control, self.callee_of = control, callee_of
        regions = with_regions(map(callee_of, control.calls), callee_of)
        self.ops = [op for function in regions for op in top_level_ops(function)]
        self.calls = [op for op in self.ops if op.name == "func.call"]

    @lazy
    def sizes(self) -> Placement | None:
        tensor = ranges.sizes_argument(function_of(self.control.op))
        return None if tensor is None else PLACEMENT.of(tensor)

    def bindings(self) -> list[BoundRange]:
        """One for each allocation, since its tensors take turns in the same bytes."""
        used = [x for call in self.calls for x in ranges_of(self.callee_of(call), placements_of(call))]
        used += [BoundRange(x.buffer, x.offset, x.end, writes) for x, writes in self._words()]
        buffers = sorted({bound.buffer for bound in used})
        return [functools.reduce(BoundRange.joined, (x for x in used if x.buffer == n)) for n in buffers]

    def _words(self) -> Iterator[tuple[Placement, bool]]:
        words = (control.word for control in (self.control, *controls_among(self.ops)))
        yield from ((PLACEMENT.of(word), False) for word in words if word is not None)
        yield from [(self.sizes, False)] if self.sizes else []
        yield from [(PROGRESS.of(self.control.op), True)] if PROGRESS.is_on(self.control.op) else []


class MergedShader:
    """It starts empty. `emit_step` is enough to judge it, and `generate` makes all of it."""

    def __init__(self, contents: Contents, target: Target, workgroup: int) -> None:
        self._contents, self._target, self._bindings = contents, target, contents.bindings()
        self._scratch, self._main = new_kernel_module()
        self._b = KernelBuilder(body_of(self._main), style_for(target, narrow_indices=False))
        self._buffers: dict[tuple[int, Kind], ir.Value] = {}
        self._host = Host(workgroup, self._access, self._buffer)
        self.kernels: list[InlinedKernel] = []

    def emit_step(self) -> None:
        """One step of a loop, or all of a branch."""
        control = self._contents.control
        if control.is_loop:
            self._emit_region(control.calls[0])
        else:
            self._emit_branch(control)

    def generate(self, merged: Merged, source: str) -> tuple[ir.Operation, Launch]:
        if self._contents.control.is_loop:
            self._emit_loop(merged.steps)
        else:
            self.emit_step()
        b, target, width = self._b, self._target, self._host.workgroup
        for kernel in self.kernels:
            b.features |= kernel.b.features
            for name, ops in kernel.b.made.items():
                b.made[name] += ops
        min_subgroup = max(kernel.min_subgroup for kernel in self.kernels)
        if min_subgroup > 1 and not target.simd_lanes:
            number_by_subgroup(body_of(self._main), b.made.pop("gpu.thread_id", []), width, 0)
        features = tuple(sorted(b.features | target.features & {"preserve_infinity"}))
        shader = lower(
            self._scratch, self._main, b.made, [binding for binding, _ in self._buffers], width, features
        )
        make_coherent(shader, [n for n, bound in enumerate(self._bindings) if bound.writes])
        shared = sum(kernel.shared_memory for kernel in self.kernels)
        return shader, Launch((1, 1, 1), width, (), 0, min_subgroup, shared, features, source)

    def _emit_loop(self, most_steps: int) -> None:
        b, control = self._b, self._contents.control
        progress = PROGRESS.of(control.op)
        total, done = self._read(progress, 0), self._read(progress, 1)
        wait_for_buffers(b)
        steps = b.apply("arith.minsi", total - done, most_steps)
        with b.each_of(most_steps, steps), b.when(self._goes_on()):
            self.emit_step()
        # Back at zero, it is ready for the next step of a loop around it.
        taken = (self._goes_on() & (done + steps < total)).select(done + steps, 0)
        b.effect("memref.store", taken, *self._element(progress, 1))

    def _goes_on(self) -> Reg:
        control = self._contents.control
        return self._holds(control) if control.op.name == "scf.while" else self._b.constant(True, "i1")

    def _emit_region(self, call: ir.Operation) -> None:
        for op in top_level_ops(self._contents.callee_of(call)):
            if control := Control.of(op):
                self._emit_branch(control)
            elif op.name == "func.call":
                self._emit_dispatch(op)

    def _emit_branch(self, branch: Control) -> None:
        holds = self._holds(branch)
        for call, is_taken in zip(branch.calls, (holds, ~holds), strict=False):
            with self._b.when(is_taken):
                self._emit_region(call)

    def _emit_dispatch(self, call: ir.Operation) -> None:
        b, function = self._b, self._contents.callee_of(call)
        for config, variant, selector in zip(
            configs_of(function), variants_of(function), selectors_of(function), strict=True
        ):
            with b.when(self._is_one(selector)):
                place = (function, placements_of(call), self._target, b.scope.at.block)
                self.kernels.append(InlinedKernel(self._host, *place, row_limit=variant.row_limit))
                config.emit(self.kernels[-1])
        wait_for_buffers(b)

    def _holds(self, control: Control) -> Reg:
        """All invocations read a word before any may overwrite it."""
        if (flag := control.count) is not None:
            return self._is_one(flag)
        assert control.word is not None
        word = self._read(PLACEMENT.of(control.word), 0)
        wait_for_buffers(self._b)
        return word.equals(1)

    def _is_one(self, flag: Dim) -> Reg:
        if isinstance(flag, int) or (sizes := self._contents.sizes) is None:
            return self._b.constant(flag, "i1")
        return CallSizes(self._b, functools.partial(self._read, sizes)).size(flag).equals(1)

    def _read(self, words: Placement, position: int) -> Reg:
        return self._b.emit("memref.load", "i32", *self._element(words, position))

    def _element(self, words: Placement, position: int) -> tuple[ir.Value, Reg]:
        binding, offset = (at := self._access(words)).binding, at.offset
        return self._buffer(binding, "i32"), subscript(self._b, Index(offset // 4 + position))

    def _access(self, placement: Placement) -> BindingOffset:
        binding = [bound.buffer for bound in self._bindings].index(placement.buffer)
        return BindingOffset(binding, placement.offset - self._bindings[binding].start)

    def _buffer(self, binding: int, kind: Kind) -> ir.Value:
        return buffer_argument(body_of(self._main), self._buffers, binding, kind)


def merged_in(module: ir.Module) -> list[Contents]:
    callee_of = callees(functions_by_name(module))
    controls = (control for function in graphs(module) for control in controls_among(top_level_ops(function)))
    return [Contents(control, callee_of) for control in controls if MERGED.is_on(control.op)]


def separate_calls(module: ir.Module) -> dict[str, ir.Operation]:
    """`calls_by_callee`, for the dispatches that have shaders of their own."""
    merged = {callee_name(call) for contents in merged_in(module) for call in contents.calls}
    return {name: call for name, call in calls_by_callee(module).items() if name not in merged}
