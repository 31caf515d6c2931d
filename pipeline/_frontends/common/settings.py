"""A model's settings, each checked as it is read."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any, NoReturn

from pipeline_errors import CompileError, ModelError

_LONGEST_SHOWN = 60


class Settings:
    """A null counts as absent. Without a default, a setting is required."""

    def __init__(self, values: Mapping[str, Any], source: Path, prefix: str = "") -> None:
        self.values, self.source, self._prefix = values, source, prefix
        self._asked: set[str] = set()

    @classmethod
    def read(cls, path: Path) -> Settings:
        """The settings in a JSON file, or none if there is no such file."""
        try:
            document = json.loads(path.read_bytes()) if path.exists() else {}
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(document, dict):
            raise ModelError(f"{path} does not hold a JSON object")
        return cls(document, path)

    def under(self, prefix: str) -> Settings:
        """The settings whose keys start with `prefix`, which is removed."""
        found = {key.removeprefix(prefix): x for key, x in self.values.items() if key.startswith(prefix)}
        return Settings(found, self.source, self._prefix + prefix)

    def section(self, key: str) -> Settings:
        return Settings(self._get(key, {}, "an object", _is(dict)), self.source, f"{self._prefix}{key}.")

    def only(self, keys: Container[str]) -> Settings:
        return Settings({key: x for key, x in self.values.items() if key in keys}, self.source, self._prefix)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Settings:
        """A null stays, since it may turn a default off."""
        return Settings({**defaults, **self.values}, self.source, self._prefix)

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def count(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        return self._get(
            key, default, f"a whole number of {least} or more", lambda x: type(x) is int and x >= least
        )

    def number(self, key: str, default: float | None = None, *, may_be_zero: bool = False) -> float:
        def accepts(x: Any) -> bool:
            return type(x) in (int, float) and math.isfinite(x) and (x > 0 or (may_be_zero and x == 0))

        return float(self._get(key, default, "a positive number", accepts))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._get(key, default, "true or false", lambda x: x in (False, True)))

    def text(self, key: str, default: str | None = None) -> str:
        return self._get(key, default, "a string", _is(str))

    def items(self, key: str, *kinds: type, default: list[Any] | None = None) -> list[Any]:
        def accepts(x: Any) -> bool:
            return type(x) is list and set(map(type, x)) <= set(kinds)

        return self._get(key, default, f"a list of {kinds[0].__name__}", accepts)

    def expect(self, key: str, *supported: object) -> None:
        self._asked.add(key)
        if self.has(key) and self.values[key] not in supported:
            self.refuse(key)

    def refuse(self, key: str) -> NoReturn:
        raise CompileError(f"{self.source}: the setting {self._shown(key)} is not supported")

    def refuse_unread(self, *harmless: str) -> None:
        """Refuses any setting that nothing has read, since it might change the model's results."""
        for key in self.values:
            if key not in self._asked and key not in harmless and self.has(key):
                self.refuse(key)

    def _get(self, key: str, default: Any, expected: str, accepts: Callable[[Any], bool]) -> Any:
        self._asked.add(key)
        if not self.has(key):
            if default is None:
                raise ModelError(f"{self.source} lacks the setting {self._prefix}{key}")
            return default
        if not accepts(self.values[key]):
            raise ModelError(f"{self.source}: the setting {self._shown(key)} is not {expected}")
        return self.values[key]

    def _shown(self, key: str) -> str:
        value = repr(self.values[key])
        return f"{self._prefix}{key} = {value[:_LONGEST_SHOWN]}{'...' * (len(value) > _LONGEST_SHOWN)}"


def _is(kind: type) -> Callable[[Any], bool]:
    return lambda value: type(value) is kind
