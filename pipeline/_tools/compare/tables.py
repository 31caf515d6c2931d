"""A comparison's tables, as the terminal and the page show them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline._units import format_bytes, format_share

if TYPE_CHECKING:
    from pipeline._tools.compare.result import Comparison, RankedLayer

OUTPUT_HEADINGS = ("Output", ">Error", ">Cosine", ">Largest difference")
LAYER_HEADINGS = (">Rank", "Layer", "Scheme", ">Size", ">Cost")


def output_rows(comparison: Comparison) -> list[list[str]]:
    has_entries = len({output.entry for output in comparison.outputs}) > 1
    return [
        [
            f"{output.entry}/{output.name}" if has_entries else output.name,
            format_share(output.error) + ("" if output.is_float else " differ"),
            f"{output.cosine:.6f}",
            f"{output.largest:.3g}",
        ]
        for output in comparison.outputs
    ]


def layer_rows(comparison: Comparison) -> list[list[str]]:
    return [
        [str(rank), layer.name, _scheme(layer), format_bytes(layer.bytes), format_share(layer.cost)]
        for rank, layer in enumerate(comparison.layers, 1)
    ]


def _scheme(layer: RankedLayer) -> str:
    return f"{layer.scheme} (spared: {layer.spared_as})" if layer.spared_as else layer.scheme
