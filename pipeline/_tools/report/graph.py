"""The dispatch graph, drawn as version control draws history: a row for each node, a lane for each tensor.

However many dispatches there are, it grows only downwards.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import starmap

from pipeline._artifact.manifest import EntryPoint, Manifest, TensorInfo, Value
from pipeline._runtime.dispatch_times import DispatchTime
from pipeline._runtime.signature import format_tensor
from pipeline._tools.report.markup import Content, Markup, tag
from pipeline._tools.report.outline import DescribedControl, outline
from pipeline._units import format_count, format_seconds, format_type

# The style sheet gives rows this height too.
_ROW = 24
_LANE = 11
_WIDEST = 330


@dataclass(frozen=True)
class _Node:
    name: str
    kind: str
    description: str
    source: str = ""
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    timed: DispatchTime | None = None
    id: str | None = None
    # How many loops are around it.
    depth: int = 0


def number_kind(dtype: str) -> str:
    return "float" if "float" in dtype else "integer"


def draw_graph(manifest: Manifest, entry: EntryPoint, times: Sequence[DispatchTime], anchor: str) -> Markup:
    """The rows have the ids `anchor`-0, `anchor`-1, ... by dispatch."""
    by_position = {timed.position: timed for timed in times}

    def step(depth: int, at: int | DescribedControl) -> _Node:
        if isinstance(at, DescribedControl):
            return _Node(at.kind, "", str(at), depth=depth)
        dispatch = entry.dispatches[at]
        kind = manifest.kernels[dispatch.kernel].kind
        node = _Node(
            dispatch.name, kind, dispatch.description, dispatch.source, dispatch.reads, dispatch.writes
        )
        return replace(node, timed=by_position.get(at), id=f"{anchor}-{at}", depth=depth)

    nodes = [
        *(_Node(t.name, "input", format_tensor(t), writes=_values_at(t, entry, True)) for t in entry.inputs),
        *starmap(step, outline(entry)),
        *(
            _Node(t.name, "output", format_tensor(t), reads=_values_at(t, entry, False))
            for t in entry.produced
        ),
    ]
    slowest = max((timed.seconds for timed in times), default=0)
    rows = (_row(node, slowest) for node in nodes)
    return tag("div", _draw_edges(nodes, entry.values), tag("div", rows, class_="rows"), class_="graph")


def _values_at(tensor: TensorInfo, entry: EntryPoint, earliest: bool) -> tuple[int, ...]:
    """Values share memory over time. An input is the first in its place, and an output the last."""
    place = tensor.span.buffer, tensor.span.offset
    there = [n for n, value in enumerate(entry.values) if (value.span.buffer, value.span.offset) == place]
    there.sort(key=lambda n: entry.values[n].first if earliest else -entry.values[n].last)
    return tuple(there[:1])


def _row(node: _Node, slowest: float) -> Markup:
    time: Content = ""
    if timed := node.timed:
        bar = tag("i", style=f"width:{60 * timed.seconds / slowest:.1f}px")
        time = [format_seconds(timed.seconds), tag("b", bar)]
    return tag(
        "div",
        tag("span", [tag("i", class_="nested")] * node.depth, node.name, title=node.name),
        tag("span", node.kind, title=node.kind, class_="kind"),
        tag("span", node.description, title=node.description),
        tag("span", node.source, title=node.source, class_="muted"),
        tag("span", time, class_="time", title=format_count(timed.runs, "run") if timed else None),
        id=node.id,
    )


def _draw_edges(nodes: Sequence[_Node], values: Sequence[Value]) -> Markup:
    touches: dict[int, list[int]] = {}
    for row, node in enumerate(nodes):
        for number in dict.fromkeys((*node.reads, *node.writes)):
            touches.setdefault(number, []).append(row)
    edges = {number: rows for number, rows in touches.items() if len(rows) > 1}
    lanes = _assign_lanes(edges)
    widest = max(lanes.values(), default=0)
    step = min(_LANE, _WIDEST / max(widest, 1))
    right = widest * step + 8
    paths = (
        tag(
            "path",
            tag("title", format_type(values[number].dtype, values[number].shape)),
            d=" ".join(_segments(rows, right, lanes[number] * step)),
            class_=number_kind(values[number].dtype),
        )
        for number, rows in edges.items()
    )
    dots = (tag("circle", cx=right, cy=_middle(row), r=3.5) for row in range(len(nodes)))
    return tag("svg", paths, dots, width=right + 10, height=len(nodes) * _ROW, role="img", aria_label="Edges")


def _assign_lanes(edges: dict[int, list[int]]) -> dict[int, int]:
    """Short edges lie nearest the nodes. Lane 0 runs through them, so it takes only neighbours."""
    taken: list[int] = []
    lanes = {}
    for number, rows in sorted(edges.items(), key=lambda edge: edge[1][-1] - edge[1][0]):
        gaps = (1 << rows[-1]) - (1 << rows[0])
        lane = 0 if len(rows) == rows[-1] - rows[0] + 1 else 1
        while lane < len(taken) and taken[lane] & gaps:
            lane += 1
        taken += [0] * (lane + 1 - len(taken))
        taken[lane] |= gaps
        lanes[number] = lane
    return lanes


def _segments(rows: Sequence[int], right: float, inset: float) -> Iterator[str]:
    left, top, bend = right - inset, _middle(rows[0]), _ROW // 2
    yield f"M{right:.1f} {top}Q{left:.1f} {top} {left:.1f} {top + bend}V{_middle(rows[-1]) - bend}"
    for y in map(_middle, rows[1:]):
        yield f"M{left:.1f} {y - bend}Q{left:.1f} {y} {right:.1f} {y}"


def _middle(row: int) -> int:
    return row * _ROW + _ROW // 2
