"""The `gpu.func` of one dispatch: its buffers, its grid, and the ways in which invocations work together."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.attributes import CHECKS, NO_SUBNORMALS
from pipeline_ir.attributes.records import Placement
from pipeline_ir.halves import Halves
from pipeline_ir.ranges import sizes_position
from pipeline_ir.sizes import Dim, Size, minimum, most
from pipeline_ir.traversal import body_of, returned_values, top_level_ops
from pipeline_ir.values import type_of
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.bindings import BindingOffset, bind, span_of
from pipeline_kernels._analysis.checks import check_messages
from pipeline_kernels._analysis.index import ZERO, Index, Point
from pipeline_kernels._analysis.ops import Generic, computes_doubles
from pipeline_kernels._analysis.split_halves import is_overflow, joined_halves
from pipeline_kernels._codegen.builder import KernelBuilder
from pipeline_kernels._codegen.call_sizes import CallSizes
from pipeline_kernels._codegen.elements import Elements
from pipeline_kernels._codegen.memory import VECTOR, SharedArray, StoredTensor, Write, address_of
from pipeline_kernels._codegen.registers import Kind, Reg, Style
from pipeline_kernels._codegen.scalars import single
from pipeline_kernels._codegen.subgroups import number_by_subgroup
from pipeline_kernels._targets import Target

# Indices are 32-bit, and an invocation may take several elements.
_MAX_INVOCATIONS = 1 << 30
# How many values one invocation combines after one barrier.
_MOST_SHARES = 16


class Kernel:
    """Collects a kernel's body in `block`. Whoever fills it calls `launch` or `invocations` once."""

    def __init__(
        self,
        function: ir.Operation,
        placements: Sequence[Placement],
        target: Target,
        block: ir.Block,
        *,
        narrow_indices: bool,
        row_limit: int,
    ) -> None:
        """No call that takes this kernel has over `row_limit` rows, unless that is 0."""
        self.function, self.target, self.block, self.row_limit = function, target, block, row_limit
        self.b = KernelBuilder(block, style_for(target, narrow_indices=narrow_indices))
        self.grid, self.workgroup, self.shared_memory = (1, 1, 1), 1, 0
        self.call_grid: tuple[Dim, ...] = self.grid
        # The size of subgroup that the code relies on, or 0, and the least that it can do with.
        self.subgroup, self.min_subgroup = 0, 1
        # The names of the matrix products that it uses.
        self.matrices: set[str] = set()
        # The binding and element of each of the function's arguments. A binding may be seen as two types.
        self.buffers: dict[tuple[int, Kind], ir.Value] = {}
        self._messages = check_messages(function)
        arguments, results = list(body_of(function).arguments), returned_values(function)
        words = sum(place.layout.subaxes[0].size for place in placements[len(arguments + results) :])
        if words != len(self._messages):
            raise CompileError(
                f"it makes {len(self._messages)} checks, but {CHECKS.name} on its call has {words}"
            )
        types = [*map(type_of, arguments + results), "i32"]
        is_contested = any(op.name == "tensor.scatter" for op in top_level_ops(function))
        stored = [
            StoredTensor(
                self.b,
                partial(self._buffer, at.binding),
                at.offset // 4,
                home.layout,
                element,
                target.bundle,
                is_contested,
            )
            for at, home, element in zip(self._accesses(placements), placements, types, strict=False)
        ]
        inputs: dict[ir.Value, StoredTensor] = dict(zip(arguments, stored, strict=False))
        if "exact_float16" not in target.features:
            inputs |= {value: replace(inputs[value], may_flush=True) for value in _flushable(function)}
        outputs = stored[len(arguments) :]
        self.outputs = {
            result: replace(output, is_sparse=is_overflow(result), span=span_of(function, n))
            for n, (result, output) in enumerate(zip(results, outputs, strict=False), len(arguments))
        }
        self._checks = stored[-1]
        self._arrays: dict[tuple[str, Kind], tuple[SharedArray, int]] = {}
        loops = sum(bool((generic := Generic.of(op)) and generic.reduced) for op in top_level_ops(function))
        self.call_sizes = CallSizes(
            self.b, lambda slot: single(stored[sizes_position(function) or 0].load((Index(slot),)))
        )
        elements_of = partial(
            Elements,
            self.call_sizes,
            report=self._report,
            max_steps=target.max_loop_steps // (4 * loops + 1),
            unrolls=not computes_doubles(function),
        )
        self.elements = elements_of(inputs)
        # For operands that are rounded to f16 anyway: a joined tensor reads as its halves alone.
        halves = {joined: inputs[half] for joined, half in joined_halves(function).items() if half in inputs}
        self.rounded_elements = elements_of(inputs | halves) if halves else self.elements

    @contextmanager
    def launch(self, count: Dim, size: int) -> Iterator[tuple[Index, Index]]:
        """Runs `count` workgroups of `size`. Gives the workgroup's number, and the invocation's within it."""
        b, workgroups = self.b, max(most(count), 1)
        if workgroups * size > _MAX_INVOCATIONS:
            raise CompileError(
                f"a kernel needs {workgroups * size} invocations, past the limit of {_MAX_INVOCATIONS}"
            )
        self.workgroup, self.grid = size, _fold(workgroups, self.target.max_workgroup_count)
        x, y, _ = self.grid
        self.call_grid = minimum(count, x), minimum(-(-count // x), y), -(-count // (x * y))
        if workgroups == x:
            self.call_grid, count = (count, 1, 1), workgroups
        flat = ZERO
        for axis in (2, 1, 0):
            flat = flat * self.grid[axis] + self._id("gpu.block_id", axis, self.grid[axis])
        with b.when(self.call_sizes.below(flat, count)):
            yield b.bind(b.index(flat), workgroups), self._id("gpu.thread_id", 0, size)
        # A CPU's lanes are always neighbours.
        if (self.subgroup or self.min_subgroup > 1) and not self.target.simd_lanes:
            number_by_subgroup(self.block, b.made.pop("gpu.thread_id", []), size, self.subgroup)

    @contextmanager
    def invocations(self, count: Dim, workgroup: int, lanes: int = 1) -> Iterator[tuple[Index, Index, Reg]]:
        """Gives each of `count` items `lanes` invocations. Yields the item, the lane, and whether to store.

        The spare invocations of the last workgroup repeat the last item, so that all control flow is uniform.
        """
        size = max(lanes, min(workgroup, 1 << (most(count) * lanes - 1).bit_length()))
        with self.launch(-(-count * lanes // size), size) as (number, local):
            item = (number * size + local) // lanes
            yield item.clamp(0, most(count) - 1), local % lanes, self.call_sizes.below(item, count)

    def items_of(self, local: Index, count: int) -> list[tuple[Index, Reg]]:
        """An invocation's share of `count` items, each with whether it is one. All run the same code."""
        items = (local + done for done in range(0, count, self.workgroup))
        return [(item.clamp(0, count - 1), self.b.below(item, count)) for item in items]

    def share_out(self, workgroup: Index, counts: Sequence[Dim], emit: Callable[[int, Index], None]) -> None:
        """Gives part `n` of a kernel `counts[n]` workgroups. `emit` takes `n` and one of their numbers."""
        b, start = self.b, 0
        for part, count in enumerate(counts):
            if isinstance(start, Size) or isinstance(count, Size):
                own = b.index(workgroup) - self.call_sizes.size(start)
                is_mine = (
                    own.compare("ult", self.call_sizes.size(count))
                    if len(counts) > 1
                    else b.constant(True, "i1")
                )
            else:
                own, is_mine = None, b.within(workgroup - start, count)
            with b.when(is_mine):
                emit(part, b.bind(own or b.index(workgroup - start), most(count)))
            start += count

    def write(self, value: ir.Value, points: Sequence[Point], wanted: Sequence[Reg]) -> None:
        """Computes points of a result, and stores those that are wanted."""
        stored, pairs = self.outputs[value], zip(points, wanted, strict=True)
        stored.store(
            [
                Write(address_of(stored.layout, point), self.elements.at(value, point), is_wanted)
                for point, is_wanted in pairs
            ]
        )

    def shared(self, purpose: str, kind: Kind, count: int) -> SharedArray:
        """An array in workgroup memory. Parts of a kernel that never run together share one, which grows."""
        array, held = self._arrays.get((purpose, kind), (None, 0))
        memref = ir.Type.parse(f"memref<{max(count, held)}x{kind}, #spirv.storage_class<Workgroup>>")
        if array is None:
            segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([0, 0])}
            op = ir.Operation.create(
                "memref.alloc", [memref], [], segments, ip=ir.InsertionPoint.at_block_begin(self.block)
            )
            array = SharedArray(self.b, op.result, kind)
        if count > held:
            array.memref.set_type(memref)
            self.shared_memory += (count - held) * {VECTOR: 16, "i64": 8}.get(kind, 4)
            self._arrays[purpose, kind] = array, count
        return array

    def barrier(self) -> None:
        self.b.effect("gpu.barrier")

    def across_lanes(
        self,
        lane: Index,
        values: list[Reg],
        combine: Callable[[list[Reg], list[Reg]], list[Reg]],
        stride: int = 1,
        *,
        is_last: bool = False,
    ) -> list[Reg]:
        """An all-reduce among lanes that are `stride` invocations apart, by shuffles as far as they reach.

        With `is_last`, the whole workgroup is here, and the kernel has all its other arrays.
        """
        span, reach = (lane.high + 1) * stride, stride
        # Lanes that span subgroups meet at a barrier in any case.
        may_wait = is_last or span > self.target.subgroup
        avoids_shuffles = self.target.slow_shuffles and may_wait and len(values) == 1
        # It leaves room for a `_swap`, or else for the arrays that are still to come.
        memory = self.target.max_shared_memory
        memory = memory - 4 * self.workgroup if is_last and avoids_shuffles else memory // 4
        while reach < span:
            words = [value.select(1, 0) if value.kind == "i1" else value for value in values]
            fits = self.shared_memory + 4 * (len(words) * self.workgroup // reach * stride) <= memory
            if 2 * reach <= self.target.subgroup and not (fits and avoids_shuffles):
                shares = [words, self._shuffle(words, reach)]
            elif fits:
                shares = self._exchange(words, stride, reach, min(span // reach, _MOST_SHARES))
            else:
                shares = [words, self._swap(words, reach)]
            reach *= len(shares)
            typed = (
                [
                    word.equals(1) if own.kind == "i1" else word
                    for own, word in zip(values, share, strict=True)
                ]
                for share in shares
            )
            values = functools.reduce(combine, list(typed))
        return values

    def _exchange(self, words: list[Reg], stride: int, reach: int, count: int) -> list[list[Reg]]:
        """Gathers the words of `count` neighbouring teams of `reach` invocations, which are already reduced.

        It has an array of its own, so one barrier is enough unless it runs again.
        """
        b, local, slots = (
            self.b,
            self._id("gpu.thread_id", 0, self.workgroup),
            self.workgroup // reach * stride,
        )
        array, team = self.shared(f"exchange {len(self._arrays)}", "i32", len(words) * slots), local // reach
        with b.when(b.below(local % reach, stride)):
            for n, word in enumerate(words):
                array[team * stride + local % stride + n * slots] = word.bitcast("i32")
        self.barrier()
        places = [(team // count * count + other) * stride + local % stride for other in range(count)]
        shares = [[array[at + n * slots].bitcast(x.kind) for n, x in enumerate(words)] for at in places]
        if b.is_in_loop:
            self.barrier()
        return shares

    def _shuffle(self, words: list[Reg], distance: int) -> list[Reg]:
        b, self.min_subgroup = self.b, max(self.min_subgroup, 2 * distance)
        b.features.add("subgroup_shuffle")
        scope = ir.Attribute.parse("#spirv.scope<Subgroup>")
        name = "spirv.GroupNonUniformShuffleXor"
        return [b.emit(name, word.kind, word, b.constant(distance), execution_scope=scope) for word in words]

    def _swap(self, words: list[Reg], distance: int) -> list[Reg]:
        """`_shuffle` through workgroup memory, a word at a time, for more words than it holds at once."""
        exchange = self.shared("exchange", "i32", self.workgroup)
        local = self._id("gpu.thread_id", 0, self.workgroup)
        partner, others = self.b.bind(self.b.index(local) ^ distance, self.workgroup), []
        for word in words:
            exchange[local] = word.bitcast("i32")
            self.barrier()
            others.append(exchange[partner].bitcast(word.kind))
            self.barrier()
        return others

    def _id(self, name: str, axis: int, size: int) -> Index:
        b = self.b
        if size == 1:
            return ZERO
        dimension = ir.Attribute.parse(f"#gpu<dim {'xyz'[axis]}>")
        return b.bind(b.pure("arith.index_cast", "i32", b.emit(name, "index", dimension=dimension)), size)

    def _accesses(self, placements: Sequence[Placement]) -> list[BindingOffset]:
        return bind(self.function, placements, self.target)[1]

    def _buffer(self, binding: int, kind: Kind) -> ir.Value:
        return buffer_argument(self.block, self.buffers, binding, kind)

    def _report(self, message: str) -> None:
        b = self.b
        self._checks.store(
            [Write(Index(self._messages.index(message)), b.constant(1), b.constant(True, "i1"))]
        )


def style_for(target: Target, *, narrow_indices: bool) -> Style:
    return Style(narrow_indices, target.slow_conversions, target.unpacking, target.features)


def buffer_argument(
    block: ir.Block, known: dict[tuple[int, Kind], ir.Value], binding: int, kind: Kind
) -> ir.Value:
    """A binding as an array of that kind. The function gains it at its first use."""
    if (binding, kind) not in known:
        memref = ir.Type.parse(f"memref<?x{kind}, #spirv.storage_class<StorageBuffer>>")
        known[binding, kind] = block.add_argument(memref, ir.Location.unknown())
    return known[binding, kind]


def _flushable(function: ir.Operation) -> list[ir.Value]:
    """Weights without subnormals, and attention's f16 operands where a front end has found that they fit."""
    weights = [op.operands[0] for op in top_level_ops(function) if NO_SUBNORMALS.is_on(op)]
    attention = Attention.find(function)
    fits = attention and attention.scores.halves == Halves.FIT
    halves = (value for value in body_of(function).arguments if type_of(value) == "f16")
    return [value for value in halves if fits or value in weights]


def _fold(workgroups: int, limits: Sequence[int]) -> tuple[int, int, int]:
    """A grid within the device's limits that has few workgroups to spare."""
    z = -(-workgroups // (limits[0] * limits[1]))
    y = -(-workgroups // (limits[0] * z))
    return -(-workgroups // (y * z)), y, z
