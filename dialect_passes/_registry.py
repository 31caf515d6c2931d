"""Passes by name: our own, those of plugin files, and those of installed packages."""

import dataclasses
import os
import re
import sys
import traceback
import typing
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from dialect_passes._passes import PASSES
from dialect_passes._rewriting.passes import Pass, PatternPass
from dialect_passes._rewriting.pattern import Pattern
from pipeline_errors import UsageError
from pipeline_ir.custom_kernel import Kernel

# Each entry point of this group is one pass, under its own name.
_ENTRY_POINTS = "pipeline.passes"
_NAME = re.compile(r"\s*(?P<name>[\w.-]+)\s*(\{(?P<options>.*)\})?\s*", re.DOTALL)
_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}

Definition = Pass | type[Pass]


class Registry:
    """The passes that can be named. Each of `plugins` is a Python file, which holds passes or kernels."""

    def __init__(self, plugins: Iterable[str | os.PathLike[str]] = ()) -> None:
        self.loaded: dict[str, Definition] = {}
        self.kernels: list[Kernel] = []
        for path in dict.fromkeys(Path(plugin).resolve() for plugin in plugins):
            values = list(vars(_run_file(path)).values())
            passes, kernels = _passes_among(values), [x for x in values if isinstance(x, Kernel)]
            if not passes and not kernels:
                raise UsageError(
                    f"{path} defines no pass and no kernel: put a PatternPass, a subclass of Pass "
                    "or a Kernel at its top level"
                )
            self.kernels += kernels
            for definition in passes:
                if (
                    definition.name in PASSES
                    or self.loaded.setdefault(definition.name, definition) is not definition
                ):
                    raise UsageError(f"{path}: there is already a pass named {definition.name!r}")

    def __contains__(self, name: str) -> bool:
        return name in PASSES or name in self.loaded or name in _installed()

    def names(self) -> list[str]:
        return list(dict.fromkeys([*PASSES, *self.loaded, *_installed()]))

    def describe(self, name: str) -> str:
        """The first line of a pass's docstring, or else the names of its patterns."""
        definition = self._definition(name)
        if type(definition) is PatternPass:
            return f"Apply {', '.join(pattern.name for pattern in definition.patterns)}."
        return (definition.__doc__ or "").strip().partition("\n")[0]

    def create(self, text: str) -> Pass:
        """The pass that `name` or `name{option=value ...}` stands for."""
        parts = _NAME.fullmatch(text)
        if parts is None or parts["name"] not in self:
            name = text if parts is None else parts["name"]
            raise UsageError(f"there is no pass named {name!r} here. Choose from {', '.join(self.names())}")
        definition = self._definition(parts["name"])
        options = _read_options(definition, parts["options"] or "")
        if isinstance(definition, Pass):
            return dataclasses.replace(definition, **options) if options else definition  # type: ignore[type-var]
        try:
            return definition(**options)
        except TypeError as error:
            raise UsageError(f"cannot create the pass {definition.name}: {error}") from None

    def resolve(self, passes: Sequence[Pass | str]) -> list[Pass]:
        """Passes as they are, and names as the passes that they stand for."""
        if isinstance(passes, Pass):
            raise UsageError(f"passes must be a list, and not the pass {passes.name} alone")
        passes = passes.split(",") if isinstance(passes, str) else list(passes)
        for pass_ in passes:
            if isinstance(pass_, Pattern):
                raise UsageError(
                    f"{pass_.name} is a pattern. Put it into a pass: PatternPass(name, [pattern])"
                )
            if not isinstance(pass_, Pass | str):
                raise UsageError(f"{pass_!r} is neither an instance of Pass nor a pass's name")
        return [self.create(pass_) if isinstance(pass_, str) else pass_ for pass_ in passes]

    def _definition(self, name: str) -> Definition:
        return PASSES.get(name) or self.loaded.get(name) or _load_installed(_installed()[name])


def _installed() -> Mapping[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=_ENTRY_POINTS)}


def _load_installed(entry: metadata.EntryPoint) -> Definition:
    try:
        definition: Definition = entry.load()
    except Exception as error:  # It is the plugin's own code that runs.
        raise UsageError(f"cannot load the pass {entry.name} from {entry.value}: {error}") from error
    if not _is_pass(definition) or definition.name != entry.name:
        raise UsageError(f"the entry point {entry.name} = {entry.value} is no pass of that name")
    return definition


def _passes_among(values: Sequence[Any]) -> list[Definition]:
    ours = tuple(PASSES.values())
    found = [value for value in values if _is_pass(value) and value not in ours and type(value) not in ours]
    # An instance stands for its class.
    return [
        definition
        for definition in found
        if not any(type(other) is definition and other.name == definition.name for other in found)
    ]


def _run_file(path: Path) -> ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the plugin {path}: {error.strerror}") from None
    # Dataclasses look their module up by name. This name can shadow no other.
    module = sys.modules[f"plugin:{path}"] = ModuleType(f"plugin:{path}")
    module.__file__ = str(path)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:  # It is the plugin's own code that runs.
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}:{lines[-1]}" if lines else path
        raise UsageError(f"{place}: cannot load the plugin: {type(error).__name__}: {error}") from error
    return module


def _is_pass(value: object) -> bool:
    is_class = isinstance(value, type) and issubclass(value, Pass)
    return (is_class or isinstance(value, Pass)) and isinstance(getattr(value, "name", None), str)


def _read_options(definition: Definition, text: str) -> dict[str, Any]:
    """A dataclass's fields are its options."""
    record: Any = definition if isinstance(definition, type) else type(definition)
    declared = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    fields = {
        field.name.replace("_", "-"): field.name
        for field in declared
        if field.name not in ("name", "patterns")
    }
    options: dict[str, Any] = {}
    for key, _, value in (setting.partition("=") for setting in text.split()):
        if key not in fields:
            known = ", ".join(fields) or "none"
            raise UsageError(f"{definition.name} has no option '{key}'. Its options: {known}")
        kind = typing.get_type_hints(record)[fields[key]]
        try:
            options[fields[key]] = (
                _BOOLEANS[value] if kind is bool else kind(value) if kind in (int, float) else value
            )
        except (KeyError, ValueError):
            wanted = "true or false" if kind is bool else "a whole number" if kind is int else "a number"
            raise UsageError(f"the option '{key}' of {definition.name} is {wanted}, not '{value}'") from None
    return options
