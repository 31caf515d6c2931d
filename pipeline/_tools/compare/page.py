"""A comparison as a page."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pipeline._tools.compare.tables import LAYER_HEADINGS, OUTPUT_HEADINGS, layer_rows, output_rows
from pipeline._tools.report.markup import Content, Markup, document, facts, table, tag
from pipeline._units import format_bytes, format_share

if TYPE_CHECKING:
    from pipeline._tools.compare.result import Comparison, RankedLayer

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 1000, 240, 70, 24, 44
_WIDEST_BAR, _LETTER = 80, 6.5
# So many bars carry their rank.
_NUMBERED = 3
# Schemes take these in turn.
_COLOURS = ("integer", "float", "third", "fourth")


def render_comparison(title: str, comparison: Comparison) -> str:
    summary = {
        "Error": format_share(comparison.error),
        "Float weights": format_bytes(comparison.float_bytes),
        "Quantized weights": format_bytes(comparison.quantized_bytes),
        "Samples": f"{comparison.samples:,} of {comparison.inputs}",
        "Device": comparison.device,
    }
    return document(
        title,
        tag("h1", title),
        facts(summary),
        (tag("p", note) for note in comparison.notes),
        tag("h2", "Outputs"),
        table(OUTPUT_HEADINGS, output_rows(comparison)),
        _layers(comparison) if comparison.layers else (),
    )


def _layers(comparison: Comparison) -> Iterator[Content]:
    schemes = sorted({layer.scheme for layer in comparison.layers})
    colours = {scheme: _COLOURS[number % len(_COLOURS)] for number, scheme in enumerate(schemes)}
    rows: list[list[Content]] = [
        [tag("span", rank, id=f"rank{rank}"), *cells] for rank, *cells in layer_rows(comparison)
    ]
    yield tag("h2", "Layers")
    yield tag("p", "A layer's cost is the outputs' error when it alone is quantized.", class_="muted")
    yield tag("p", (tag("span", scheme, class_=f"swatch {colour}") for scheme, colour in colours.items()))
    yield _plot(comparison.layers, colours)
    yield table(LAYER_HEADINGS, rows)


def _plot(layers: Sequence[RankedLayer], colours: dict[str, str]) -> Markup:
    """A bar for each layer, in the model's order. It links to the layer's row."""
    ticks = _ticks(max((layer.cost for layer in layers if layer.cost < math.inf), default=0) or 1)
    slot = _WIDTH / len(layers)
    width, letters = min(0.8 * slot, _WIDEST_BAR), int(slot / _LETTER) - 1

    def x(position: float) -> float:
        return _LEFT + slot * (position + 0.5)

    def y(cost: float) -> float:
        return _TOP + _HEIGHT * (1 - min(cost / ticks[-1], 1))

    def centred(text: str, position: float, baseline: float) -> Markup:
        return tag("text", text, x=x(position), y=baseline, text_anchor="middle")

    def bar(rank: int, layer: RankedLayer) -> Markup:
        top = min(y(layer.cost), y(0) - 1)
        rectangle = tag(
            "rect",
            tag("title", f"{layer.name}: {layer.scheme}, {format_share(layer.cost)}"),
            x=x(layer.position) - width / 2,
            y=top,
            width=width,
            height=y(0) - top,
            class_=colours[layer.scheme],
        )
        number = centred(str(rank), layer.position, top - 5) if rank <= _NUMBERED else ()
        return tag("a", rectangle, number, href=f"#rank{rank}")

    if letters >= 8:
        labels = {layer.position: _last_letters(layer.name, letters) for layer in layers}
    else:
        labels = {position: str(position + 1) for position in range(0, len(layers), -(-len(layers) // 20))}
    return tag(
        "svg",
        (tag("line", x1=_LEFT, x2=_LEFT + _WIDTH, y1=y(tick), y2=y(tick)) for tick in ticks),
        (tag("text", format_share(tick), x=_LEFT - 6, y=y(tick) + 4, text_anchor="end") for tick in ticks),
        (centred(label, position, y(0) + 16) for position, label in labels.items()),
        centred("Layers, in the model's order", (len(layers) - 1) / 2, y(0) + 36),
        (bar(rank, layer) for rank, layer in enumerate(layers, 1)),
        viewBox=f"0 0 {_LEFT + _WIDTH + 10} {_TOP + _HEIGHT + _BOTTOM}",
        class_="plot",
        role="img",
        aria_label="The cost of each layer",
    )


def _ticks(most: float) -> list[float]:
    """Up to five round steps from zero, of which the last reaches `most`."""
    unit = 10.0 ** math.floor(math.log10(most / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if 5 * unit * factor >= most)
    return [step * count for count in range(math.ceil(most / step) + 1)]


def _last_letters(name: str, count: int) -> str:
    return name if len(name) <= count else "…" + name[1 - count :]
