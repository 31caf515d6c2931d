"""Records an entry point's commands, and keeps them for the calls that follow."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from pipeline._artifact.blocks import Block, Loop, flattened, nested
from pipeline._artifact.formulas import evaluate, running_dispatches, size_words
from pipeline._artifact.manifest import Dispatch, EntryPoint
from pipeline._runtime.commands import CommandPool, Commands
from pipeline._runtime.gpu import Submission
from pipeline._runtime.memory import DeviceBuffer
from pipeline._runtime.ports import Copy, Port, Ports, downloads
from pipeline._runtime.program import LoadedProgram
from pipeline._runtime.schedule import Piece, batched, submissions
from pipeline._runtime.vulkan import Handle, HandleScope

# The most sets of sizes that each cache holds.
_MOST_KEPT = 256

Shapes = tuple[tuple[int, ...], ...]
_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


class Cache(dict[_Key, _Value]):
    """Forgets its oldest value when it is full."""

    def keep(self, key: _Key, value: _Value) -> _Value:
        if len(self) >= _MOST_KEPT:
            del self[next(iter(self))]
        self[key] = value
        return value


@dataclass(frozen=True, eq=False)
class Recording:
    """A command buffer, which is freed when nothing refers to its pool."""

    handle: Handle
    pool: CommandPool
    # Of a submission's budget.
    share: float = 0
    can_tear_state: bool = False


class Leg:
    """The commands between two waits of the host."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._recordings = recordings
        self.submission = Submission([[part.handle for part in batch] for batch in batched(recordings)])
        self.can_tear_state = any(part.can_tear_state for part in recordings)


class Results(NamedTuple):
    ports: list[Port]
    # Brings them, and the checks, to the host.
    download: list[Recording]


@dataclass(eq=False)
class Sizes:
    """The values of the formulas at some point of a call, and what has been recorded for them."""

    values: list[int]
    # Each size word, with what it must hold.
    words: list[tuple[memoryview, int]]
    recorded: dict[tuple[range | Loop, int], list[Recording]] = field(default_factory=dict)
    results: Results | None = None


class Recorder:
    """Every recording ends with a barrier, so that any other may follow it."""

    def __init__(self, program: LoadedProgram, entry: EntryPoint, staging: DeviceBuffer | None) -> None:
        self.program, self.entry, self.blocks = program, entry, nested(entry)
        self.ports = Ports(program, entry, staging)
        self.word_uploads = self.copies(self.ports.word_uploads)
        self.word_downloads = self.copies(self.ports.word_downloads)
        self._descriptors = program.bind(entry.dispatches)
        self._sizes: Cache[tuple[Shapes, tuple[tuple[int, int], ...]], Sizes] = Cache()
        self._legs: Cache[tuple[Recording, ...], Leg] = Cache()
        # For so many steps of a block: the formulas that it uses, and its recordings by their values.
        self._blocks: dict[
            tuple[range | Loop, int], tuple[list[int], Cache[tuple[int, ...], list[Recording]]]
        ] = {}

    def sizes(self, shapes: Shapes, measured: Mapping[int, int]) -> Sizes:
        if sizes := self._sizes.get(key := (shapes, tuple(measured.items()))):
            return sizes
        values = evaluate(self.entry, shapes, measured)
        words = (word % (1 << 32) for word in size_words(self.entry, values))
        return self._sizes.keep(key, Sizes(values, list(zip(self.ports.sizes, words, strict=True))))

    def leg(self, recordings: tuple[Recording, ...]) -> Leg:
        return self._legs.get(recordings) or self._legs.keep(recordings, Leg(recordings))

    def results(self, sizes: Sizes) -> Results:
        if sizes.results is None:
            ports = self.ports.produced(sizes.values)
            sizes.results = Results(ports, self.copies(downloads(ports) + self.ports.word_downloads))
        return sizes.results

    def recorded(self, block: range | Loop, sizes: Sizes, steps: int = 1) -> list[Recording]:
        """A stretch, or so many steps of a loop with no wait. Only the sizes that it uses matter."""
        if (found := sizes.recorded.get(key := (block, steps))) is not None:
            return found
        body = block.body if isinstance(block, Loop) else (block,)
        if key not in self._blocks:
            self._blocks[key] = _formulas_in(body, self.entry), Cache()
        formulas, cache = self._blocks[key]
        if (found := cache.get(used := tuple([sizes.values[at] for at in formulas]))) is None:
            step = [
                launch
                for stretch in _unrolled(body, sizes.values)
                for launch in running_dispatches(self.entry, stretch, sizes.values).items()
            ]
            found = cache.keep(used, self.record(step * steps))
        sizes.recorded[key] = found
        return found

    def record(
        self,
        launches: Sequence[tuple[int, Dispatch]],
        around: Callable[[Commands, int], None] | None = None,
    ) -> list[Recording]:
        """Each launch is a position in the entry point, and that dispatch at the call's sizes.

        `around` adds commands before the first and after each. It is given how many have finished.
        """
        if not launches:
            return []
        dispatches, pool, recordings = [dispatch for _, dispatch in launches], self.new_pool(), []
        batches = submissions(dispatches, self.program.gpu.adapter.info)
        last_pieces = {piece.position: piece for batch in batches for piece in batch}

        def launch(commands: Commands, piece: Piece) -> None:
            position, dispatch = launches[piece.position]
            # To a validation layer, the pieces of a dispatch all write the same bytes.
            if (dispatch.barrier and piece.position) or any(piece.base):
                commands.barrier("compute", "compute")
            self.program.launch(commands, dispatch, self._descriptors[position], piece)
            if around and piece is last_pieces[piece.position]:
                around(commands, piece.position + 1)

        can_tear_state = self.program.can_tear_state(dispatches)
        for batch in batches:
            with pool.record(is_repeated=bool(self.entry.controls)) as commands:
                if around and batch is batches[0]:
                    around(commands, 0)
                for piece in batch:
                    launch(commands, piece)
                if batch is batches[-1]:
                    commands.barrier("compute", "compute", "transfer", "host")
            recordings.append(Recording(commands.handle, pool, sum(p.share for p in batch), can_tear_state))
        return recordings

    def copies(self, copies: Sequence[Copy], pool: CommandPool | None = None) -> list[Recording]:
        if not copies:
            return []
        pool = pool or self.new_pool()
        with pool.record() as commands:
            for copy in copies:
                commands.copy(*copy)
            commands.barrier("transfer", "compute", "transfer", "host")
        return [Recording(commands.handle, pool)]

    def new_pool(self) -> CommandPool:
        return CommandPool(self.program.gpu, HandleScope(self.program.gpu))

    def run(self, leg: Leg) -> None:
        """May leave the state marked as torn. The call clears that once it has copied its results."""
        if leg.can_tear_state:
            self.program.is_state_torn = True
        self.program.gpu.run(leg.submission)


def length(blocks: Iterable[Block], values: Sequence[int]) -> int:
    """How many dispatches these blocks pass, which have no wait."""
    return sum(
        block.count(values) * length(block.body, values) if isinstance(block, Loop) else len(block)
        for block in blocks
        if isinstance(block, range | Loop)
    )


def _unrolled(blocks: Iterable[Block], values: Sequence[int]) -> Iterator[range]:
    for block in blocks:
        if isinstance(block, range):
            yield block
        elif isinstance(block, Loop) and length([block], values):
            yield from list(_unrolled(block.body, values)) * block.count(values)


def _formulas_in(blocks: Iterable[Block], entry: EntryPoint) -> list[int]:
    formulas: set[int] = set()
    for block in flattened(blocks):
        if isinstance(block, range):
            for dispatch in entry.dispatches[block.start : block.stop]:
                formulas.update(dispatch.live_grid, dispatch.live_work)
        else:
            formulas.add(block.formula)
    return sorted(formulas)
