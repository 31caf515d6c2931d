"""What `quantize-model` chose, for a report."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes import Recipe, Scheme, find_layers, stored_bytes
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


def layer_sizes(module: ir.Module) -> dict[str, dict[Scheme, int]]:
    """Each layer's bytes in each scheme."""
    return {layer.name: {x: stored_bytes(layer, x) for x in Scheme} for layer in find_layers(module)}


def shares_of(sizes: Mapping[str, Mapping[Scheme, int]], recipe: Recipe) -> list[Share]:
    by_scheme: dict[Scheme, list[int]] = {scheme: [] for scheme in Scheme}
    for name, scheme in recipe.layers.items():
        by_scheme[scheme].append(sizes[name][scheme])
    return [Share(scheme, len(own), sum(own)) for scheme, own in by_scheme.items() if own]
