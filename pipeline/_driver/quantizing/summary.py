"""What `quantize-model` chose, for a report."""

from collections.abc import Sequence
from dataclasses import dataclass

from dialect_passes import Layer, Recipe, Scheme, stored_bytes
from pipeline._driver.quantizing.errors import OutputError


@dataclass(frozen=True)
class Share:
    """The layers of one scheme, and the bytes of their codes and scales."""

    scheme: Scheme
    layers: int
    bytes: int


@dataclass(frozen=True)
class HeldOut:
    """What a search measured of the mix that it chose."""

    max_error: float
    samples: int
    outputs: list[OutputError]


@dataclass(frozen=True)
class Summary:
    # It names every layer.
    recipe: Recipe
    shares: list[Share]
    held_out: HeldOut | None


def shares_of(layers: Sequence[Layer], recipe: Recipe) -> list[Share]:
    sizes = {x: [stored_bytes(y, x) for y in layers if recipe.layers[y.name] == x] for x in Scheme}
    return [Share(scheme, len(own), sum(own)) for scheme, own in sizes.items() if own]
