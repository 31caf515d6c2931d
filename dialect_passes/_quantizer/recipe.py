"""What to make of each layer."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from types import MappingProxyType
from typing import Self

from pipeline_errors import UsageError
from pipeline_ir.spelling import no_such


class Scheme(StrEnum):
    FLOAT = "float"
    F16 = "f16"
    INT8 = "int8"
    INT4 = "int4"
    W8A8 = "w8a8"
    W4A8 = "w4a8"
    # With longer groups, and so fewer scales.
    INT8_COARSE = "int8-coarse"
    INT4_COARSE = "int4-coarse"
    W4A8_COARSE = "w4a8-coarse"

    @property
    def fine(self) -> "Scheme":
        """The same with the usual groups."""
        return Scheme(self.removesuffix("-coarse"))

    @property
    def wider(self) -> "Scheme":
        """The next that loses less."""
        steps = {"int4": "int8", "w4a8": "w8a8", "w8a8": "int8", "int8-coarse": "int8"}
        return Scheme(steps.get(self) or steps.get(self.fine, "float"))

    @property
    def weight_bits(self) -> int | None:
        """Of integer codes. None where the weights stay floats."""
        return {"int8": 8, "w8a8": 8, "int4": 4, "w4a8": 4}.get(self.fine)

    @property
    def quantizes_activations(self) -> bool:
        return self.fine in (Scheme.W8A8, Scheme.W4A8)


@dataclass(frozen=True, init=False)
class Recipe:
    """A layer in `layers` gets exactly that scheme. Any other gets `scheme`, if that is worth its error.

    A key of `layers` may be a pattern, with `*` and `?`. A layer's own name comes before any pattern, and a
    later pattern before an earlier one.
    """

    scheme: Scheme
    layers: Mapping[str, Scheme]
    # Whether it was made with calibration samples, without which it would give another model.
    calibrated: bool
    # Whether calibration leaves out those of the samples on which a search checks the error.
    held_out: bool

    def __init__(
        self,
        scheme: str = Scheme.FLOAT,
        layers: Mapping[str, str] = MappingProxyType({}),
        calibrated: bool = False,
        held_out: bool = False,
    ) -> None:
        if not isinstance(layers, Mapping) or not all(isinstance(name, str) for name in layers):
            raise UsageError('layers must map names to schemes, as in {"encoder.layer.0.*": "int8"}')
        flags = {"calibrated": calibrated, "held_out": held_out}
        for key, flag in flags.items():
            if not isinstance(flag, bool):
                raise UsageError(f"{key} must be true or false, not {flag!r}")
        schemes = {name: _scheme(given, f"the scheme of {name}") for name, given in layers.items()}
        vars(self).update(scheme=_scheme(scheme, "the scheme"), layers=schemes, **flags)

    @property
    def quantizes_activations(self) -> bool:
        return any(scheme.quantizes_activations for scheme in (self.scheme, *self.layers.values()))

    def for_layers(self, names: Collection[str]) -> Self:
        """With the names of a model's layers in place of its patterns. Each key must decide some layer."""
        named = {name: name for name in names if name in self.layers}
        patterns = [key for key in self.layers if key not in named]
        deciding = {name: key for key in patterns for name in _matches(key, names)} | named
        used = set(deciding.values())
        if idle := [key for key in patterns if key not in used]:
            others = f" (and {len(idle) - 1} more of its names fit no layer)" if idle[1:] else ""
            raise UsageError(f"the recipe does not fit the model{others}: {_why_idle(idle[0], names)}")
        return replace(self, layers={name: self.layers[deciding[name]] for name in names if name in deciding})


def _scheme(name: object, subject: str) -> Scheme:
    if not isinstance(name, str) or name not in list(Scheme):
        raise UsageError(f"{subject} must be one of {', '.join(Scheme)}, not {name!r}")
    return Scheme(name)


def _matches(pattern: str, names: Collection[str]) -> list[str]:
    # Brackets occur in names, so they stand for themselves.
    return [name for name in names if fnmatchcase(name, pattern.replace("[", "[[]"))]


def _why_idle(key: str, names: Collection[str]) -> str:
    if matches := _matches(key, names):
        return (
            f"{key} has no effect, since a name or a later pattern decides each layer that it matches, "
            f"such as {matches[0]}. Remove those, or the pattern"
        )
    if _matches(f"{key}.*", names):
        return f"there is no layer {key}. For the layers inside it, write {key}.*"
    return no_such("layer", key, names) if names else f"there is no layer {key}, nor any other to quantize"
