"""Which framework answers for each entry point, and which entry points have none."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from pipeline._driver.options import Options
from pipeline._frontends import format_of, is_language_model, parts_of
from pipeline._frontends.common.entries import key_of
from pipeline._frontends.mlir.source import read_mlir
from pipeline._reference.interface import Interface
from pipeline._tools.inputs import bind_arrays
from pipeline._tools.verify.framework import Framework, NoAnswerError
from pipeline._tools.verify.trials import EntryCall, Trial
from pipeline_errors import InputError
from pipeline_ir.context import create_context, importing
from pipeline_ir.traversal import nested_ops

_FRAMEWORKS = {"torch": "PyTorch", "onnx": "ONNX Runtime", "litert": "LiteRT"}
# The reference cannot run these before we have lowered them.
_LOWERED_DIALECTS = {
    "torch": "torch-dialect MLIR",
    "tm_tensor": "torch-dialect MLIR",
    "tosa": "TOSA",
    "stablehlo": "StableHLO",
    "chlo": "StableHLO",
}


class Oracles:
    def __init__(self, source: Any, options: Options) -> None:
        # Under `context`, the models of a dict are the parts of one.
        self._is_dict = is_dict = isinstance(source, Mapping) and not options.context
        self._sources = source if is_dict else {"main": source}
        self._examples = (options.example_inputs or {}) if is_dict else {"main": options.example_inputs}
        self._context = options.context
        self._formats = {
            key: "language" if is_language_model(model) else format_of(parts_of(model)[0])
            for key, model in self._sources.items()
        }
        self._sessions: dict[str, Framework] = {}

    def gaps(self) -> list[str]:
        """A sentence for each kind of model whose import nothing independent can check."""
        dialects = {name for model in self._of_format("mlir").values() for name in _dialects_of(model)}
        kinds = {kind for dialect, kind in _LOWERED_DIALECTS.items() if dialect in dialects}
        return [
            f"The import was not checked: there is no outside oracle for {kind}. The reference shares our "
            "import, so it would repeat any fault in it. Compare a run with the model's own framework"
            for kind in sorted(kinds) + ["a language model"] * len(self._of_format("language"))
        ]

    def name_for(self, call: EntryCall) -> str | None:
        return _FRAMEWORKS.get(self._formats[self._key_of(call.entry.name)])

    def framework_for(self, trial: Trial) -> tuple[Framework, Trial]:
        """Also returns the trial without earlier calls to other frameworks' models, which share no state."""
        key = self._key_of(trial.call.entry.name)
        in_torch = self._of_format("torch")
        framework, keys = (self._pytorch, in_torch) if key in in_torch else (self._session(key), [key])
        earlier = tuple(call for call in trial.earlier if self._key_of(call.entry.name) in keys)
        return framework, replace(trial, earlier=earlier)

    def example_call(self, interface: Interface) -> EntryCall | None:
        """The call on the inputs that the model was traced with, if the entry point takes them."""
        key = self._key_of(interface.entry.name)
        if self._formats[key] == "torch" and (example := self._examples.get(key)) is not None:
            from pipeline._tools.verify.pytorch import example_arrays

            with suppress(InputError):
                _, inputs = bind_arrays([interface.entry], example_arrays(self._sources[key], example))
                return EntryCall(interface, inputs)
        return None

    def _of_format(self, format_: str) -> dict[str, Any]:
        return {key: model for key, model in self._sources.items() if self._formats[key] == format_}

    def _key_of(self, entry: str) -> str:
        return key_of(entry, self._sources) or next(iter(self._sources))

    @cached_property
    def _pytorch(self) -> Framework:
        from pipeline._tools.verify.pytorch import PyTorch

        return PyTorch(self._of_format("torch"), self._examples, self._key_of)

    def _session(self, key: str) -> Framework:
        if key not in self._sessions:
            self._sessions[key] = (
                self._litert(key) if self._formats[key] == "litert" else self._onnx_runtime(key)
            )
        return self._sessions[key]

    def _litert(self, key: str) -> Framework:
        from pipeline._frontends.litert.file import read_model
        from pipeline._tools.verify.litert import LiteRT

        return LiteRT(read_model(parts_of(self._sources[key])[0]), key if self._is_dict else None)

    def _onnx_runtime(self, key: str) -> Framework:
        if not find_spec("onnxruntime"):
            raise NoAnswerError("it is not installed: pip install onnxruntime")
        from pipeline._tools.verify.onnx_runtime import framework_for

        return framework_for(self._sources[key], self._context)


def _dialects_of(source: Any) -> set[str]:
    with importing(create_context()):
        module = read_mlir(source)
        return {op.name.partition(".")[0] for op in nested_ops(module.operation)}
