"""Loads and stores of any element type, through buffers of 32-bit words."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch_mlir import ir

from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.layout import Layout
from pipeline_kernels._analysis.index import Index, Point
from pipeline_kernels._codegen import atomics, floats, scalars
from pipeline_kernels._codegen.builder import KernelBuilder
from pipeline_kernels._codegen.registers import BitField, Kind, Reg
from pipeline_kernels._codegen.scalars import Scalar
from pipeline_kernels._codegen.wide import Wide

VECTOR = "vector<4xi32>"
# A *bundle* is what a target loads or stores at once: four words on a GPU, and two on a CPU.
BUNDLE_WORDS = {VECTOR: 4, "i64": 2}


def address_of(layout: Layout, point: Point) -> Index:
    """In elements."""
    steps = (point[axis] // unit % max(size, 1) * stride for axis, unit, size, stride in layout.subaxes)
    return sum(steps, Index(layout.offset))


@dataclass(frozen=True)
class Write:
    """A value for an address, in elements. It is dropped unless `wanted`."""

    address: Index
    value: Scalar
    wanted: Reg


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a binding. `buffer` gives that binding as an array of words, or of bundles of them."""

    b: KernelBuilder
    buffer: Callable[[Kind], ir.Value]
    first_word: int
    layout: Layout
    element: str
    bundle: Kind
    # Whether two invocations may write one element. All its bits must then come from one of them.
    is_contested: bool
    # Whether its zeros may be left unwritten.
    is_sparse: bool = False
    # Whether its elements are f16s of which the subnormal ones may be read as zero.
    may_flush: bool = False
    # The only elements that the binding covers. Another dispatch writes the rest.
    span: range | None = None

    def load(self, point: Point) -> Scalar:
        address, bits = address_of(self.layout, point), self.layout.bits
        if bits == 64:
            return scalars.from_bits(Wide(self._word(address * 2), self._word(address * 2 + 1)), self.element)
        if bits == 32:
            return scalars.from_bits(self._word(address), self.element)
        word, position = self._word(address // (32 // bits)), address % (32 // bits)
        if is_float(self.element) or self.element == "i1":
            code = word.shift_in_zeros(self.b.index(position * bits))
            value = (
                floats.unpack_half(code)
                if self.may_flush
                else scalars.single(scalars.from_bits(code, self.element))
            )
        else:
            spare = 32 - bit_width(self.element)
            value = word << self.b.index(position * -bits + spare) >> spare
        if not position.terms and self.element in ("i2", "i4", "i8", "i16", "f16"):
            value.field = BitField(word, position.constant * bits, bit_width(self.element))
        return value

    def store(self, writes: Sequence[Write]) -> None:
        if span := self.span:
            writes = [
                replace(x, wanted=x.wanted & self.b.within(x.address - span.start, len(span))) for x in writes
            ]
        if self.is_sparse:
            with self.b.when(~self.b.all_of([scalars.single(write.value).equals(0) for write in writes])):
                self._store(writes)
        else:
            self._store(writes)

    def _store(self, writes: Sequence[Write]) -> None:
        """Elements that provably fill a word or a bundle are written as one."""
        bits = self.layout.bits
        encoded = [Write(write.address, self._encode(write.value), write.wanted) for write in writes]
        if bits == 64:
            words = [
                Write(write.address * 2 + half, word, write.wanted)
                for write in encoded
                for half, word in enumerate(scalars.to_registers([write.value]))
            ]
        else:
            whole, loose = _gather(encoded, 32 // bits)
            words = [Write(at, self._join(parts), wanted) for at, parts, wanted in whole]
            for write in loose:
                self._store_within_word(write)
        words = [Write(write.address + self.first_word, write.value, write.wanted) for write in words]
        bundles, words = _gather(words, BUNDLE_WORDS[self.bundle])
        stores = [(at, join_words(parts, self.bundle), wanted) for at, parts, wanted in bundles]
        stores += [(write.address, scalars.single(write.value), write.wanted) for write in words]
        for condition in dict.fromkeys(wanted for _, _, wanted in stores):
            with self.b.when(condition):
                for at, value, _ in (store for store in stores if store[2] is condition):
                    self.b.effect("memref.store", value, self.buffer(value.kind), subscript(self.b, at))

    def _word(self, word: Index) -> Reg:
        b, word, count = self.b, word + self.first_word, BUNDLE_WORDS[self.bundle]
        # No kernel reads what it writes, so a load is pure.
        if (word % count).terms:
            return b.pure("memref.load", "i32", self.buffer("i32"), subscript(b, word))
        bundle = b.pure("memref.load", self.bundle, self.buffer(self.bundle), subscript(b, word // count))
        return word_of(bundle, (word % count).constant)

    def _encode(self, value: Scalar) -> Scalar:
        bits, width = scalars.to_bits(value, self.element), bit_width(self.element)
        return scalars.single(bits) & (1 << width) - 1 if width < 32 else bits

    def _join(self, parts: Sequence[Reg]) -> Reg:
        word = parts[0]
        for position, part in enumerate(parts[1:], 1):
            word |= part << position * self.layout.bits
        return word

    def _store_within_word(self, write: Write) -> None:
        """Stores an element of under 32 bits, while other invocations may store the rest of its word."""
        b, bits, value = self.b, self.layout.bits, scalars.single(write.value)
        address = write.address + self.first_word * (32 // bits)
        with b.when(write.wanted):
            if f"int{bits}" in b.style.features and b.use(f"storage{bits}"):
                b.features.add(f"int{bits}")
                narrow = b.pure("arith.trunci", f"i{bits}", value)
                b.effect("memref.store", narrow, self.buffer(narrow.kind), subscript(b, address))
                return
            shift = b.index(address % (32 // bits) * bits)
            keep = ~(b.constant((1 << bits) - 1) << shift)
            update = atomics.replace_bits_at_once if self.is_contested else atomics.replace_bits
            update(self.buffer("i32"), subscript(b, address // (32 // bits)), keep, value << shift)


@dataclass(frozen=True)
class SharedArray:
    """An array in workgroup memory."""

    b: KernelBuilder
    memref: ir.Value
    kind: Kind

    def __getitem__(self, at: Index) -> Reg:
        return self.b.emit("memref.load", self.kind, self.memref, subscript(self.b, at))

    def __setitem__(self, at: Index, value: Reg) -> None:
        self.b.effect("memref.store", value, self.memref, subscript(self.b, at))


class Piece(NamedTuple):
    """A value on its way to workgroup memory. It is dropped unless `wanted`."""

    array: SharedArray
    at: Index
    value: Reg
    wanted: Reg


def store(pieces: Iterable[Piece]) -> None:
    """Each as soon as it is made, which frees its registers. Those that may be dropped share branches."""
    doubtful: dict[Reg, list[Piece]] = {}
    for piece in pieces:
        if piece.wanted.constant:
            piece.array[piece.at] = piece.value
        else:
            doubtful.setdefault(piece.wanted, []).append(piece)
    for wanted, run in doubtful.items():
        with wanted.builder.when(wanted):
            for piece in run:
                piece.array[piece.at] = piece.value


def word_of(bundle: Reg, position: int) -> Reg:
    b = bundle.builder
    if bundle.kind == VECTOR:
        return b.pure("vector.extract", "i32", bundle, static_position=ir.DenseI64ArrayAttr.get([position]))
    b.features.add("int64")
    return b.pure("arith.trunci", "i32", bundle.shift_in_zeros(32 * position))


def join_words(words: Sequence[Reg], bundle: Kind) -> Reg:
    b = words[0].builder
    if bundle == VECTOR:
        return b.pure("vector.from_elements", VECTOR, *words)
    b.features.add("int64")
    low, high = (b.pure("arith.extui", bundle, word) for word in words)
    return low | high << 32


def subscript(b: KernelBuilder, at: Index) -> Reg:
    return b.pure("arith.index_cast", "index", b.index(at))


def _gather(writes: Sequence[Write], count: int) -> tuple[list[tuple[Index, list[Reg], Reg]], list[Write]]:
    """The aligned runs of `count` writes, each at its address in runs, and the writes that are left."""
    runs: dict[tuple[Index, Reg], dict[Index, Write]] = {}
    for write in writes:
        runs.setdefault((write.address // count, write.wanted), {})[write.address % count] = write
    positions = [Index(position) for position in range(count)]
    whole: list[tuple[Index, list[Reg], Reg]] = []
    loose: list[Write] = []
    for (address, wanted), run in runs.items():
        if all(position in run for position in positions):
            whole.append(
                (address, [scalars.single(run.pop(position).value) for position in positions], wanted)
            )
        loose += run.values()
    return whole, loose
