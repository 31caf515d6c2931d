"""One program for each path that a model takes over its ranges, as after `if length > 1`.

Sets of sizes are formulas that are zero on the set, as in `guards`. So adding two intersects them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from torch.export import ExportedProgram

from pipeline._frontends.common.ranged_entry import common_range
from pipeline._frontends.common.shapes import Bounds
from pipeline._frontends.pytorch.block_scaled import Decoders, with_stand_ins
from pipeline._frontends.pytorch.decompose import decompose
from pipeline._frontends.pytorch.exporting import Traceable, input_tensors
from pipeline._frontends.pytorch.guards import Guards
from pipeline._frontends.pytorch.regions import refuse_changes_in_bodies
from pipeline._frontends.pytorch.state import refuse_changes_to_shared_storage
from pipeline._frontends.pytorch.tracing.python_state import Effects, Written
from pipeline._tensor_ops.tensor import Shape
from pipeline_ir import sizes
from pipeline_ir.progress import report
from pipeline_ir.sizes import Dim, RangeError, Symbol
from pipeline_ir.sizes.sets import Point, complement, largest_point, sizes_taken

_MOST_TRACES = 12


@dataclass(frozen=True)
class TracedPath:
    """A decomposed program. `shapes` has its inputs' ranges, and is empty for a program of fixed sizes."""

    program: ExportedProgram
    decoders: Decoders
    shapes: Mapping[str, Shape]


@dataclass
class TracedPaths:
    """The paths of one entry point."""

    found: list[TracedPath] = field(default_factory=list)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    # What each trace did to Python's variables.
    effects: list[Effects] = field(default_factory=list)
    # What cannot compile, and belongs to no node.
    refusals: list[str] = field(default_factory=list)
    # Why PyTorch does not take the sizes that have no path.
    failures: list[str] = field(default_factory=list)


def follow_paths(model: Traceable | ExportedProgram, shared: Written) -> TracedPaths:
    if isinstance(model, ExportedProgram):
        return TracedPaths([TracedPath(*_decomposed(model, Guards()), {})])
    return _Search(model, shared).run()


def _decomposed(program: ExportedProgram, guards: Guards) -> tuple[ExportedProgram, Decoders]:
    report("decomposing")
    plain, decoders = with_stand_ins(program)
    refuse_changes_to_shared_storage(plain)
    refuse_changes_in_bodies(plain.graph)
    return decompose(plain, guards), decoders


class _Search:
    """Traces at the upper bounds, and then at the largest sizes that no trace so far is right for."""

    def __init__(self, model: Traceable, shared: Written) -> None:
        self._model, self._shared, self._paths = model, shared, TracedPaths()
        self._shapes = list(model.shapes)
        # Each trace, with the set of sizes that it is the first to be right for.
        self._traces: list[tuple[ExportedProgram, Decoders, Guards, Dim]] = []
        # The set of sizes that no trace is right for yet.
        self._left: Dim = 0
        # The set of sizes that meet the first trace's requirements, which the others probably share.
        self._unmet: Dim = 0

    def run(self) -> TracedPaths:
        point: Point | None = {}
        while point is not None:
            if len(self._traces) + len(self._paths.failures) == _MOST_TRACES:
                ranges = " and ".join(sizes.describe(symbol.size) for symbol in sizes.symbols_of(self._left))
                raise RangeError(
                    f"the model takes more than {_MOST_TRACES} paths where {ranges}. Give it narrower ranges"
                )
            self._trace(point)
            point = largest_point(self._left + self._unmet) or largest_point(self._left)
        for program, decoders, guards, elsewhere in self._traces:
            shapes = _within(self._shapes, _hull(elsewhere) if len(self._traces) > 1 else {})
            named = _named(program, self._fixed(shapes, guards))
            self._paths.found.append(TracedPath(program, decoders, named))
        self._paths.shapes = _named(self._traces[0][0], self._shapes)
        return self._paths

    def _trace(self, point: Point) -> None:
        symbols = sizes.symbols_of(*chain(*self._shapes))
        # Sizes of 0 and 1 vanish and broadcast, which PyTorch does not follow for a symbol.
        small = {symbol: (size, size) for symbol in symbols if (size := point.get(symbol, symbol.most)) <= 1}
        guards, decomposed = Guards(_within(self._shapes, small)), None
        report("reading the model")
        try:
            program, effects = self._model.trace(guards, point, self._shared)
        except self._model.failure[0] as error:
            if not self._traces:
                raise
            self._paths.failures.append(str(error))
        else:
            decomposed = _decomposed(program, guards)
            self._paths.effects.append(effects)
            self._paths.refusals += guards.refusals
        elsewhere = guards.elsewhere() + sum(abs(symbol.size - size) for symbol, (size, _) in small.items())
        if not self._traces:
            elsewhere, self._unmet = self._tie(guards, elsewhere, guards.unmet())
        if decomposed:
            self._traces.append((*decomposed, guards, elsewhere + self._left))
        self._left += complement(elsewhere)

    def _tie(self, guards: Guards, *formulas: Dim) -> Shape:
        """Sizes that the first trace needs to be equal become one, in the shapes and in these formulas.

        The symbols that are left get the slots that the entry point will have.
        """
        ties = {symbol: symbol for symbol in sizes.symbols_of(*chain(*self._shapes))}
        for pair in guards.ties():
            first, second = sorted((ties[symbol] for symbol in pair), key=lambda symbol: symbol.slot)
            both = common_range(first, second)
            ties = {old: both if new in (first, second) else new for old, new in ties.items()}
        slots = {symbol: slot for slot, symbol in enumerate(dict.fromkeys(ties.values()))}
        tied_sizes = {old: replace(new, slot=slots[new]).size for old, new in ties.items()}
        *self._shapes, tied = _substituted([*self._shapes, formulas], tied_sizes)
        return tied

    def _fixed(self, shapes: list[Shape], guards: Guards) -> list[Shape]:
        """Refuses a range that tracing fixed to one size, and goes on at that size to find other errors."""
        fixed = {}
        for (number, axis), (value, place) in guards.fixed().items():
            for symbol in sizes.symbols_of(shapes[number][axis]):
                fixed[symbol] = value, value
                self._paths.refusals.append(
                    f"{place}{sizes.describe(symbol.size)}, but PyTorch's trace of the model needs a size of "
                    f"{value}. A loop over a size fixes it, unless it is a scan, and so does "
                    "making it a plain int. For len(x), write x.shape[0]"
                )
        return _within(shapes, fixed)


def _hull(formula: Dim) -> dict[Symbol, Bounds]:
    """The least and the greatest size that each symbol has in a set."""
    return {symbol: (int(taken[0]), int(taken[-1])) for symbol, taken in sizes_taken(formula).items()}


def _within(shapes: Sequence[Shape], bounds: Mapping[Symbol, Bounds]) -> list[Shape]:
    return _substituted(shapes, {old: Symbol(old.slot, old.name, *ends).size for old, ends in bounds.items()})


def _substituted(shapes: Sequence[Shape], changes: Mapping[Symbol, Dim]) -> list[Shape]:
    def changed(symbol: Symbol) -> Dim:
        return changes.get(symbol, symbol.size)

    return [tuple(sizes.substitute(size, changed) for size in shape) for shape in shapes]


def _named(program: ExportedProgram, shapes: Sequence[Shape]) -> dict[str, Shape]:
    return dict(zip(input_tensors(program), shapes, strict=True))
