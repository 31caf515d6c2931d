"""The recipe that a quantized model's artifact carries, as far as a report without the compiler reads it."""

from collections.abc import Mapping
from dataclasses import dataclass

from pipeline._artifact.records import from_json, parse_json

RECIPE_FILE = "recipe.json"


@dataclass(frozen=True)
class _Layers:
    layers: dict[str, str]


def layer_schemes(attachments: Mapping[str, bytes]) -> dict[str, str]:
    """By the layer's name. Empty if there is no recipe."""
    if RECIPE_FILE not in attachments:
        return {}
    return from_json(_Layers, parse_json(attachments[RECIPE_FILE]), "its recipe").layers
