"""The goals, and the tables that set the counts beside them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.drivers.figures import BLOCK, MEASURES, PROMPT, Figure
from benchmarks.table import Row, Table
from pipeline._units import format_bytes


class Goal(NamedTuple):
    most: float
    # llama.cpp's Vulkan backend at d99724f, on Mesa 26.2.6.
    ggml: float | None = None
    in_blocks: bool = False


# For the first model of each measure, by chip. They hold for every target that is compiled for that chip.
GOALS = {
    "decode": {
        "navi21": Goal(3.5, 4.47),
        "navi31": Goal(3.5, 4.47),
        "ad102": Goal(5.2, 8.41),
        "tgl": Goal(3.7, 5.12),
        "lnl": Goal(3.7, 5.38),
        "a750": Goal(5.4, 10.28),
        "g610": Goal(3.7, 5.09),
        "m1": Goal(5.4),
    },
    "prefill": {
        "navi21": Goal(0.50, 0.58),
        "navi31": Goal(12, 29.5, in_blocks=True),
        "ad102": Goal(21, 25.7, in_blocks=True),
        "tgl": Goal(0.55, 0.65),
        "lnl": Goal(26, 33.1, in_blocks=True),
        "a750": Goal(0.55, 1.63),
        "g610": Goal(0.80, 1.00),
        "m1": Goal(1.5, 1.83),
    },
    "w8a8": {"a750": Goal(0.7), "g610": Goal(0.7)},
    "depthwise": {"navi21": Goal(50), "a750": Goal(80)},
}
_EXPERTS_ON_MATRICES = ("navi31",)
_TITLES = {
    "decode": "Decode: instructions for a weight of the down projection, and bytes for a token",
    "prefill": f"{PROMPT} tokens: instructions for a product of gate and up, and bytes for a token",
    "experts": f"Experts at {PROMPT} tokens, routed at worst: instructions for a product, bytes for a token",
    "w8a8": "W8A8 at 4096³: instructions for a product, and bytes for a row",
    "depthwise": "A 3×3 depthwise in int8: instructions and bytes for an output",
}


@dataclass(frozen=True)
class Outcome:
    """Of one model, compiled for one target, on one chip."""

    model: str
    chip: str
    target: str
    figures: Mapping[str, Figure]
    kernels: int
    faults: Sequence[str]

    @property
    def place(self) -> str:
        return self.chip if self.target == "auto" else f"{self.chip}, --target {self.target}"


def tables(outcomes: Sequence[Outcome]) -> Iterator[Table]:
    for name in MEASURES:
        if measured := [outcome for outcome in outcomes if name in outcome.figures]:
            yield _counts(name, measured)
    yield _faults(outcomes)


def _counts(name: str, outcomes: Sequence[Outcome]) -> Table:
    table, rows = Table(_TITLES[name]), dict[str, Row]()
    for outcome in outcomes:
        figure, row = outcome.figures[name], rows.setdefault(outcome.place, {"chip": outcome.place})
        row[outcome.model] = _cell(figure)
        if outcome.model == MEASURES[name].models[0]:
            if goal := GOALS.get(name, {}).get(outcome.chip):
                row |= {"goal": f"{goal.most:g}{'*' * goal.in_blocks}"}
                row |= {"ggml": f"{goal.ggml:g}{'*' * goal.in_blocks}"} if goal.ggml else {}
            table.notes += [f"Missed on {outcome.place}: {miss}" for miss in _misses(name, outcome, goal)]
    table.rows, table.failed = list(rows.values()), bool(table.notes)
    return table


def _misses(name: str, outcome: Outcome, goal: Goal | None) -> Iterator[str]:
    figure = outcome.figures[name]
    if name == "experts" and figure.has_single_rows:
        yield "a dispatch has one row"
    if name == "experts" and outcome.chip in _EXPERTS_ON_MATRICES and not figure.uses_matrices:
        yield "it uses no matrices"
    if figure.tokens < MEASURES[name].tokens:
        yield f"a call takes only {figure.tokens} tokens"
    if goal and not figure.rates:
        yield "its loops could not be counted"
    if goal and figure.rates and (hot := figure.rates.hot * (BLOCK if goal.in_blocks else 1)) > goal.most:
        yield f"{hot:.4g} is over {goal.most:g}"


def _cell(figure: Figure) -> str:
    """The hot loop, then the whole shader. A star marks a count for a block on matrices."""
    unit, mark = (BLOCK, "*") if figure.uses_matrices else (1, "")
    if not (rates := figure.rates):
        return f"no count{mark}"
    hot, whole = (f"{count * unit:#.3g}".rstrip(".") for count in (rates.hot, rates.whole))
    size = format_bytes(rates.bytes_read) if rates.bytes_read > 100 else f"{rates.bytes_read:.2f} B"
    return f"{hot}{mark}{'' if whole == hot else f' ({whole})'}, {size}"


def _faults(outcomes: Sequence[Outcome]) -> Table:
    table = Table("Kernels that spill or are rejected")
    for place in dict.fromkeys(outcome.place for outcome in outcomes):
        there = [outcome for outcome in outcomes if outcome.place == place]
        notes = [f"{place}, {outcome.model}, {fault}" for outcome in there for fault in outcome.faults]
        kernels = sum(outcome.kernels for outcome in there)
        table.rows.append({"chip": place, "models": len(there), "kernels": kernels, "faulty": len(notes)})
        table.notes += notes
    table.failed = bool(table.notes)
    return table
