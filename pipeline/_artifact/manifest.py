"""What the compiler tells the runtime: memory, kernels, and the order to run them in."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal


@dataclass(frozen=True)
class Buffer:
    """One device allocation. Weights and state start from the artifact's data, or else from zeros."""

    kind: Literal["weights", "state", "arena"]
    size: int


@dataclass(frozen=True)
class Span:
    """Bytes of a buffer. Offset and size are multiples of four."""

    buffer: int
    offset: int
    size: int


@dataclass(frozen=True)
class Formula:
    """One instruction of an entry point's arithmetic on sizes. A call evaluates them in order.

    A `constant` is `left`, and an `axis` is the size of input `left` along its axis `right`. A `measured`
    size has the serial number `left`, is at most `right`, and is 0 until a control sets it. For the other
    ops, both are positions of earlier formulas. `divide` rounds down, and gives 0 for a divisor of 0.
    """

    op: Literal["constant", "axis", "add", "subtract", "multiply", "divide", "minimum", "maximum", "measured"]
    left: Annotated[int, "signed"]
    right: int = 0


@dataclass(frozen=True)
class Range:
    """An axis whose size is the value of a formula, from `least` up to what the tensor's `shape` says."""

    axis: int
    name: str
    least: int
    formula: int


@dataclass(frozen=True)
class TensorInfo:
    """An input, a result or a piece of state: row-major from the start of its span, as numpy holds it.

    `shape` has the upper bounds. At smaller sizes it is still contiguous: all the padding is at the end.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    span: Span
    ranges: tuple[Range, ...] = ()
    # For reports only. A code stands for `(code - zero_point) * scale`. Other tensors have a scale of 0.
    scale: float = 0.0
    zero_point: Annotated[int, "signed"] = 0


@dataclass(frozen=True)
class Binding:
    """A storage buffer of descriptor set 0. Its number is its position in the dispatch."""

    span: Span
    writes: bool


@dataclass(frozen=True)
class KernelInfo:
    """A compute shader whose entry point is `main`. Dispatches with the same code share one."""

    kind: str
    workgroup: int
    # The subgroup size that the code relies on, or 0 where any will do.
    subgroup: int = 0


@dataclass(frozen=True)
class Dispatch:
    """One launch of a kernel. No result depends on the fields after `live_grid`."""

    name: str
    kernel: int
    grid: tuple[int, int, int]
    bindings: tuple[Binding, ...]
    # Whether all earlier dispatches must finish first. The barrier stays even if a call skips the dispatch.
    barrier: bool = True
    # Three formulas for the grid of a call, if that depends on the sizes. `grid` is then its upper bound.
    # A call skips a dispatch whose grid has a zero.
    live_grid: tuple[int, ...] = ()
    description: str = ""
    source: str = ""
    flops: int = 0
    bytes_moved: int = 0
    # Formulas for those two, if they depend on the sizes.
    live_work: tuple[int, ...] = ()
    # Positions in the entry point's `values`.
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    # This dispatch's key in a tuning file. Empty where there is nothing to tune.
    problem: str = ""


@dataclass(frozen=True)
class Value:
    """A tensor of the memory plan, live from dispatch `first` to dispatch `last`. For reports only."""

    shape: tuple[int, ...]
    dtype: str
    span: Span
    first: int
    last: int


@dataclass(frozen=True)
class Check:
    """A 32-bit word that is zeroed before each run, and that a kernel sets to report `message`."""

    span: Span
    message: str


@dataclass(frozen=True)
class SizeWord:
    """A 32-bit word that is given the value of a formula before each run."""

    span: Span
    formula: int


@dataclass(frozen=True)
class Condition:
    """A call is refused with `message` unless the formula is zero."""

    formula: int
    message: str


@dataclass(frozen=True)
class Change:
    """An input that the model changes in place, and where a run leaves its next value."""

    input: int
    span: Span


@dataclass(frozen=True)
class Control:
    """What the host does between dispatches.

    - `measure` waits for the device, and gives a `measured` formula the value of a word.
    - `repeat` runs what lies before its `end` a formula's number of times, with no wait.
    - `while` waits before each step, and leaves if a word is 0. Its formula is the most steps.
    """

    kind: Literal["measure", "repeat", "while", "end"]
    # The position in `dispatches` ahead of which it stands. It may be their count.
    before: int
    formula: int = 0
    span: Span = Span(0, 0, 0)
    # The error of a `while` that would take more steps, or for reports the name of a measured size.
    message: str = ""

    @property
    def waits(self) -> bool:
        """Whether the host reads its word."""
        return self.kind in ("measure", "while")


@dataclass(frozen=True)
class EntryPoint:
    """One callable function. Entry points share every buffer, so only one runs at a time.

    No dispatch writes to an input's span, and inputs, results, changes, checks and sizes never overlap.
    """

    name: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    dispatches: tuple[Dispatch, ...]
    checks: tuple[Check, ...] = ()
    values: tuple[Value, ...] = ()
    formulas: tuple[Formula, ...] = ()
    sizes: tuple[SizeWord, ...] = ()
    conditions: tuple[Condition, ...] = ()
    changes: tuple[Change, ...] = ()
    controls: tuple[Control, ...] = ()

    @property
    def changed(self) -> tuple[TensorInfo, ...]:
        """The next value of each input that changes."""
        return tuple(replace(self.inputs[change.input], span=change.span) for change in self.changes)

    @property
    def produced(self) -> tuple[TensorInfo, ...]:
        return self.outputs + self.changed


@dataclass(frozen=True)
class Rewrite:
    """What a pattern of the optimiser did at one place in the model, or why it declined. For reports only."""

    pass_name: str
    pattern: str
    fired: bool
    message: str
    source: str


@dataclass(frozen=True)
class Manifest:
    """A whole program. The limits that it needs follow from its bindings, grids and workgroups."""

    target: str
    # Names from `DeviceInfo.features` that the shaders use.
    features: tuple[str, ...]
    shared_memory: int
    buffers: tuple[Buffer, ...]
    kernels: tuple[KernelInfo, ...]
    entry_points: tuple[EntryPoint, ...]
    state: tuple[TensorInfo, ...] = ()
    # Shuffles stay within this many neighbouring invocations, so no subgroup may be smaller.
    min_subgroup: int = 1
    rewrites: tuple[Rewrite, ...] = ()
    # For tuning only: the precision, and MLIR text that has one dispatch of each problem, without weights.
    precision: Literal["f32", "f16", "int8"] = "f32"
    problems: str = ""
