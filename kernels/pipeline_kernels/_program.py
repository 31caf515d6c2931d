"""What the back end hands over: all that running a module takes, with no IR left in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pipeline_ir.attributes.records import Allocation, Launch, Placement
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import Dim, Symbols


class Region(NamedTuple):
    """Bytes of an allocation."""

    buffer: int
    offset: int
    size: int

    @staticmethod
    def of(placement: Placement) -> "Region":
        return Region(placement.buffer, placement.offset, placement.layout.nbytes)


@dataclass(frozen=True)
class Shader:
    kind: str
    code: bytes
    launch: Launch


class Port(NamedTuple):
    """An input, a result or a piece of state."""

    name: str
    shape: tuple[Dim, ...]
    dtype: str
    region: Region
    # For a result that is the next value of an input, the position of that input.
    changes: int | None = None
    # The scale and the zero point, if it holds codes.
    codes: tuple[float, int] | None = None


class Lifetime(NamedTuple):
    """A tensor of the memory plan, and the steps that it lives for."""

    shape: tuple[int, ...]
    dtype: str
    region: Region
    first: int
    last: int


@dataclass(frozen=True)
class ProgramStep:
    """One variant of a dispatch. `reads` and `writes` are positions in its function's `lifetimes`."""

    name: str
    shader: int
    grid: tuple[int, int, int]
    # Each with whether it is written.
    bindings: tuple[tuple[Region, bool], ...]
    description: str
    source: str
    flops: int
    bytes_moved: int
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    problem: str
    # In the call at hand: the grid, which is empty where the step is skipped, and the flops and bytes moved.
    live_grid: tuple[Dim, ...]
    live_work: tuple[Dim, Dim]


class ProgramControl(NamedTuple):
    """What the host does before a step. The artifact's `Control` explains each kind."""

    kind: Literal["measure", "repeat", "while", "end"]
    before: int
    # The size that is measured, the count, or the most steps.
    size: Dim = 0
    word: Region = Region(0, 0, 0)
    message: str = ""


@dataclass(frozen=True)
class ProgramFunction:
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    steps: tuple[ProgramStep, ...]
    # Each word that a kernel sets to report a fault, and its message.
    checks: tuple[tuple[Region, str], ...]
    lifetimes: tuple[Lifetime, ...]
    # Where kernels find the call's sizes, a word for each slot, and what the call must make zero.
    sizes: Region | None
    conditions: tuple[tuple[Dim, str], ...]
    symbols: Symbols = ()
    controls: tuple[ProgramControl, ...] = ()
    # Other words that the host sets to a size.
    words: tuple[tuple[Region, Dim], ...] = ()


@dataclass(frozen=True)
class Pending:
    """An allocation's bytes, in which some tensors are laid out only as they are read, and never kept so."""

    others: Array
    tensors: list[tuple[Placement, Array]]

    @property
    def nbytes(self) -> int:
        return self.others.nbytes

    def pieces(self) -> Iterator[memoryview]:
        done = 0
        for placement, array in sorted(self.tensors, key=lambda tensor: tensor[0].offset):
            data = placement.layout.pack(array)
            yield from (self.others[done : placement.offset].data, data.data)
            done = placement.offset + data.size
        yield self.others[done:].data


@dataclass(frozen=True)
class Program:
    allocations: tuple[Allocation, ...]
    # The first bytes of some allocations.
    data: Mapping[int, Array | Pending]
    shaders: tuple[Shader, ...]
    functions: tuple[ProgramFunction, ...]
    state: tuple[Port, ...]
    # MLIR text with one dispatch of each tunable problem, without weights.
    problems: str
