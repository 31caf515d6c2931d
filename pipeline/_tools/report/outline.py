"""An entry point's controls in words, and where they stand among its dispatches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from pipeline._artifact.formulas import OPS
from pipeline._artifact.manifest import Control, EntryPoint, Formula

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "//"}
# Formulas share their parts, so the text of one could be far longer than the artifact.
_LONGEST_TEXT = 60
_LARGEST_VALUE = 1 << 63


@dataclass(frozen=True)
class DescribedControl:
    """`kind` is the control's, or `if` for a repeat of at most one step."""

    kind: str
    before: int
    # The name of a measured size, or the formula of a count, and its upper bound.
    size: str = ""
    most: int = 0

    def __str__(self) -> str:
        if self.kind == "if":
            return self.size
        bound = f"at most {self.most:,}"
        if self.kind == "while":
            return f"{bound} steps"
        text = f"{self.size} times" if self.kind == "repeat" else self.size
        return text if self.size.isdigit() else f"{text}, {bound}"


def described_controls(entry: EntryPoint) -> list[DescribedControl]:
    if not entry.controls:
        return []
    texts, bounds = _texts(entry), _bounds(entry)

    def described(control: Control) -> DescribedControl:
        if control.kind == "end":
            return DescribedControl("end", control.before)
        most = max(bounds[control.formula][1], 0)
        kind = "if" if control.kind == "repeat" and most <= 1 else control.kind
        return DescribedControl(kind, control.before, texts[control.formula], most)

    return list(map(described, entry.controls))


def outline(entry: EntryPoint) -> Iterator[tuple[int, int | DescribedControl]]:
    """The position of each dispatch, and each control but the ends, with the number of loops around it."""
    depth = start = 0
    for control in described_controls(entry):
        yield from ((depth, position) for position in range(start, control.before))
        start = control.before
        if control.kind != "end":
            yield depth, control
        depth += {"measure": 0, "end": -1}.get(control.kind, 1)
    yield from ((depth, position) for position in range(start, len(entry.dispatches)))


def _texts(entry: EntryPoint) -> list[str]:
    names = {control.formula: control.message for control in entry.controls if control.kind == "measure"}
    for tensor in reversed(entry.inputs):
        names |= {range_.formula: range_.name for range_ in tensor.ranges}
    texts: list[str] = []

    def operand(position: int) -> str:
        is_whole = names.get(position) or entry.formulas[position].op not in _SIGNS
        return texts[position] if is_whole else f"({texts[position]})"

    def text_of(formula: Formula) -> str:
        if formula.op in _SIGNS:
            return f"{operand(formula.left)} {_SIGNS[formula.op]} {operand(formula.right)}"
        if formula.op in OPS:
            return f"{formula.op[:3]}({texts[formula.left]}, {texts[formula.right]})"
        if formula.op == "axis":
            return f"{entry.inputs[formula.left].name}.shape[{formula.right}]"
        return f"s{formula.left}" if formula.op == "measured" else str(formula.left)

    for position, formula in enumerate(entry.formulas):
        text = text_of(formula)
        texts.append(names.get(position) or (text if len(text) <= _LONGEST_TEXT else "..."))
    return texts


def _bounds(entry: EntryPoint) -> list[tuple[int, int]]:
    """The least and the most that each formula may be."""
    bounds: list[tuple[int, int]] = []
    for formula in entry.formulas:
        values = [max(min(x, _LARGEST_VALUE), -_LARGEST_VALUE) for x in _extremes(entry, formula, bounds)]
        bounds.append((min(values), max(values)))
    return bounds


def _extremes(entry: EntryPoint, formula: Formula, bounds: Sequence[tuple[int, int]]) -> list[int]:
    if formula.op == "constant":
        return [formula.left]
    if formula.op == "measured":
        return [0, formula.right]
    if formula.op == "axis":
        tensor = entry.inputs[formula.left]
        return [tensor.shape[formula.right], *(x.least for x in tensor.ranges if x.axis == formula.right)]
    least, most = bounds[formula.right]
    # A quotient is furthest from zero where its divisor is nearest.
    rights = [right for right in (least, -1, 0, 1, most) if least <= right <= most]
    return [OPS[formula.op](left, right) for left, right in product(bounds[formula.left], rights)]
