"""The linear benchmark as an SVG chart."""

from typing import Any
from xml.etree import ElementTree

from benchmarks.linear import OURS, PEERS

# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = dict(zip((OURS, *PEERS), ("#0072b2", "#e69f00", "#009e73", "#cc79a7"), strict=True))
_WIDTH, _LEFT, _RIGHT, _TOP = 760, 150, 130, 64
_BAR, _GAP = 12, 10


def draw(rows: list[dict[str, Any]]) -> ElementTree.Element:
    """A bar is an engine's speed, as a multiple of the fastest peer's in that cell."""
    rows = [row for row in rows if row["speed-up"]]
    unit = (_WIDTH - _LEFT - _RIGHT) / max(1, *(row["speed-up"] for row in rows))
    svg = ElementTree.Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif"})

    def add(tag: str, text: str = "", **attributes: object) -> None:
        values = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        ElementTree.SubElement(svg, tag, values).text = text

    add("rect", width="100%", height="100%", fill="white")
    add(
        "text",
        "Speed as a multiple of the fastest Vulkan peer's (longer is faster)",
        x=_LEFT,
        y=22,
        font_size=14,
    )
    for index, (name, colour) in enumerate(_COLOURS.items()):
        add("rect", x=_LEFT + 120 * index, y=35, width=_BAR, height=_BAR, fill=colour)
        add("text", name, x=_LEFT + 120 * index + 18, y=45, font_size=12)
    top = _TOP
    for row in rows:
        times = {name: row[name] for name in _COLOURS if row[name]}
        middle = top + len(times) * _BAR // 2
        add("text", row["linear"], x=_LEFT - 8, y=middle + 4, font_size=12, text_anchor="end")
        for name, milliseconds in times.items():
            speed = row["speed-up"] * row[OURS] / milliseconds
            length = round(speed * unit)
            label = f"{speed:.1f}× ({milliseconds:.3g} ms)"
            add("rect", x=_LEFT, y=top, width=length, height=_BAR - 1, fill=_COLOURS[name])
            add("text", label, x=_LEFT + length + 5, y=top + _BAR - 3, font_size=10, fill="#333")
            top += _BAR
        top += _GAP
    svg.attrib |= {"width": str(_WIDTH), "height": str(top), "viewBox": f"0 0 {_WIDTH} {top}"}
    ElementTree.indent(svg)
    return svg
