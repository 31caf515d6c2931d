"""What a comparison finds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from pipeline._driver.quantizing.errors import OutputError, worst
from pipeline._driver.recipes import Recipe
from pipeline._tools.compare.page import render_comparison
from pipeline._units import format_bytes, format_count, format_share


@dataclass(frozen=True)
class RankedLayer:
    name: str
    # Its place among the ranked layers, in the model's order.
    position: int
    scheme: str
    # For a model that was quantized elsewhere, without its scales.
    bytes: int
    # The error of the worst output when only this layer is quantized.
    cost: float
    # What the quantizer gave it instead, if `scheme` was not worth its error.
    spared_as: str | None = None


def ranked(layers: Iterable[RankedLayer]) -> tuple[RankedLayer, ...]:
    return tuple(sorted(layers, key=lambda layer: -layer.cost))


@dataclass(frozen=True)
class Comparison:
    device: str
    # Where the samples came from, and how many there were.
    inputs: str
    samples: int
    outputs: tuple[OutputError, ...]
    # Of the weights on the device.
    float_bytes: int
    quantized_bytes: int
    # The costliest first.
    layers: tuple[RankedLayer, ...]
    # What was not measured, and what to try next.
    notes: tuple[str, ...]
    # None for a model that was quantized elsewhere.
    recipe: Recipe | None = None

    @property
    def error(self) -> float:
        """That of the worst float output, or where there is none, of any."""
        return worst(self.outputs)

    def noting(self, notes: Iterable[str]) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def html(self, title: str = "Comparison") -> str:
        """One page, which has no script and loads nothing."""
        return render_comparison(title, self)

    def __str__(self) -> str:
        share = f" ({self.quantized_bytes / self.float_bytes:.2f}x)" if self.float_bytes else ""
        sizes = f"from {format_bytes(self.float_bytes)} to {format_bytes(self.quantized_bytes)}{share}"
        return (
            f"The error is {format_share(self.error)}, and the weights go {sizes}.\n"
            f"Ran {format_count(self.samples, 'sample')} of {self.inputs} on {self.device}."
        )
