"""The memory plan over time: a box for each tensor, from its first dispatch to its last."""

from itertools import accumulate

from pipeline._artifact.manifest import EntryPoint, Manifest, Value
from pipeline._tools.report.graph import number_kind
from pipeline._tools.report.markup import Markup, tag
from pipeline._units import format_bytes, format_type

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 1000, 280, 80, 10, 40
_TICKS = 4


def draw_memory(manifest: Manifest, entry: EntryPoint, anchor: str) -> Markup:
    """The arena's buffers are stacked. A box links to the dispatch that first uses it."""
    sizes = [buffer.size if buffer.kind == "arena" else 0 for buffer in manifest.buffers]
    bases = list(accumulate(sizes, initial=0))
    total, steps = max(bases[-1], 1), max(len(entry.dispatches), 1)

    def x(step: float) -> float:
        return _LEFT + _WIDTH * step / steps

    def y(offset: float) -> float:
        return _TOP + _HEIGHT * (1 - offset / total)

    def box(value: Value) -> Markup:
        first, last = min(value.first, steps - 1), min(value.last, steps - 1)
        start = bases[value.span.buffer] + value.span.offset
        tensor = format_type(value.dtype, value.shape)
        label = f"{tensor}, {format_bytes(value.span.size)}, live from step {first} to {last}"
        rectangle = tag(
            "rect",
            tag("title", label),
            x=x(first),
            y=y(start + value.span.size),
            width=x(last + 1) - x(first),
            height=max(_HEIGHT * value.span.size / total, 0.75),
            class_=number_kind(value.dtype),
        )
        return tag("a", rectangle, href=f"#{anchor}-{first}" if entry.dispatches else None)

    offsets = [total * tick / _TICKS for tick in range(_TICKS + 1)]
    marked = range(0, steps, -(-steps // 10))
    return tag(
        "svg",
        (tag("line", x1=_LEFT, x2=_LEFT + _WIDTH, y1=y(offset), y2=y(offset)) for offset in offsets),
        (tag("text", format_bytes(at), x=_LEFT - 6, y=y(at) + 4, text_anchor="end") for at in offsets),
        (tag("text", str(step), x=x(step + 0.5), y=y(0) + 16, text_anchor="middle") for step in marked),
        tag("text", "Step", x=x(steps / 2), y=y(0) + 34, text_anchor="middle"),
        (box(value) for value in entry.values if sizes[value.span.buffer]),
        viewBox=f"0 0 {_LEFT + _WIDTH + 10} {_TOP + _HEIGHT + _BOTTOM}",
        class_="plot",
        role="img",
        aria_label="The arena's bytes over the dispatches",
    )
