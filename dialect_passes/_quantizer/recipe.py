"""What to make of each layer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Scheme(StrEnum):
    FLOAT = "float"
    F16 = "f16"
    INT8 = "int8"
    INT4 = "int4"
    W8A8 = "w8a8"
    W4A8 = "w4a8"

    @property
    def weight_bits(self) -> int | None:
        """Of integer codes. None where the weights stay floats."""
        return {"int8": 8, "w8a8": 8, "int4": 4, "w4a8": 4}.get(self)

    @property
    def quantizes_activations(self) -> bool:
        return self in (Scheme.W8A8, Scheme.W4A8)


@dataclass(frozen=True)
class Recipe:
    """A layer in `layers` gets exactly that scheme. Any other gets `scheme`, if that is worth its error."""

    scheme: Scheme = Scheme.FLOAT
    layers: Mapping[str, Scheme] = field(default_factory=dict)
