"""Recipes as JSON: in a file to edit, and in an artifact."""

import dataclasses
import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import dialect_passes
from dialect_passes import Scheme
from pipeline._artifact import Artifact
from pipeline._artifact.atomic import replacing
from pipeline._artifact.schemes import RECIPE_FILE
from pipeline_errors import UsageError

_KEYS = [field.name for field in dataclasses.fields(dialect_passes.Recipe)]


class Recipe(dialect_passes.Recipe):
    """What to make of each layer, as in `Recipe("int4", {"encoder.layer.0.*": "int8", "head": "float"})`."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        try:
            return cls._parse(Path(path).read_bytes())
        except OSError as error:
            raise UsageError(f"cannot read the recipe {path}: {error.strerror}") from None
        except UsageError as error:
            raise UsageError(f"the recipe {path}: {error}") from None

    @classmethod
    def of(cls, artifact: Artifact) -> Self:
        """The recipe that an artifact was quantized by. It names every layer."""
        if RECIPE_FILE not in artifact.attachments:
            raise UsageError("this artifact has no recipe: its model was not quantized layer by layer")
        return cls._parse(artifact.attachments[RECIPE_FILE])

    def save(self, path: str | os.PathLike[str]) -> None:
        """If that fails, an older file is left as it was."""
        try:
            with replacing(Path(path)) as file:
                file.write(recipe_json(self))
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror or error}") from None

    @classmethod
    def _parse(cls, text: bytes) -> Self:
        try:
            return cls._from_fields(json.loads(text, object_pairs_hook=_without_duplicates))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"it is not valid JSON: {error}") from None

    @classmethod
    def _from_fields(cls, fields: object) -> Self:
        example = '{"scheme": "int8", "layers": {"head": "float"}}'
        if not isinstance(fields, Mapping) or not fields:
            raise UsageError(f"a recipe has a scheme or layers, as in {example}")
        if unknown := [key for key in fields if key not in _KEYS]:
            raise UsageError(
                f"there is no key {unknown[0]}. A recipe has {', '.join(_KEYS)}, as in {example}"
            )
        return cls(**fields)


def recipe_json(recipe: dialect_passes.Recipe) -> bytes:
    """A line for each layer."""
    fields = {key: value for key, value in vars(recipe).items() if value and key != "layers"}
    return json.dumps(fields | {"layers": recipe.layers}, indent=2, ensure_ascii=False).encode() + b"\n"


def as_recipe(given: object) -> dialect_passes.Recipe:
    """What the option `quantize` stands for."""
    if isinstance(given, dialect_passes.Recipe):
        return given
    if isinstance(given, Mapping):
        return Recipe._from_fields(given)
    if isinstance(given, str) and given in list(Scheme):
        return Recipe(given)
    if isinstance(given, os.PathLike) or (
        isinstance(given, str) and given and (given.lower().endswith(".json") or Path(given).exists())
    ):
        return Recipe.read(given)
    raise UsageError(f"quantize must be one of {', '.join(Scheme)}, or a recipe's JSON file, not {given!r}")


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise UsageError(f"{repeated[0]} is given twice")
    return dict(pairs)
