"""The steps of a verification: the import, each pass, each dispatch, and then the whole program."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch_mlir import ir

from pipeline._artifact.dtypes import numpy_dtype
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Options
from pipeline._reference import Jit, Reference
from pipeline._reference.interface import Interface, read_interfaces
from pipeline._runtime.base_model import as_list
from pipeline._tools.inputs import bind_arrays, on_seeded_inputs, select_entries
from pipeline._tools.verify.bounds import (
    EXACT,
    INCOMPARABLE,
    Bounds,
    Difference,
    compare,
    dispatch_bounds,
    model_bounds,
)
from pipeline._tools.verify.framework import FRAMEWORKS, NoAnswerError, ask_framework
from pipeline.runtime import Device, load
from pipeline_errors import InputError
from pipeline_ir.dtypes import Array
from pipeline_ir.traversal import symbol_name

_Stage = Literal["import", "pass", "phase", "dispatch", "model"]


@dataclass(frozen=True)
class Finding:
    stage: _Stage
    name: str
    entry_point: str
    difference: Difference
    bounds: Bounds
    # A dispatch's kind of kernel, and where in the model it comes from.
    kind: str = ""
    source: str = ""
    # Why there were no results to compare, if there were none.
    failure: str = ""
    # Why the step could not be checked, if it could not.
    skipped: str = ""


class _Departure(Exception):
    """Ends the verification, since all that follows a wrong step is wrong too."""


@dataclass
class _Trial:
    """One call of an entry point, from the initial state, and its results before any pass."""

    interface: Interface
    inputs: list[Array]
    arguments: list[Array]
    results: list[Array]

    @property
    def name(self) -> str:
        return self.interface.entry.name

    def live(self, results: Sequence[Array]) -> list[Array]:
        """The outputs, less their dead elements, and then the state."""
        outputs, state = self.interface.split(self.inputs, results)
        return [*outputs, *(state[name] for name in sorted(state))]


def verify(
    source: Any,
    options: Options,
    device: Device | None,
    arrays: Mapping[str, Array] | None = None,
    entry: str | None = None,
    seed: int = 0,
) -> list[Finding]:
    """A finding for each step, up to the first that departs. Kernels are checked only on a device."""
    verifier = _Verifier(source, options)
    verifier.choose_trials(arrays, entry, seed)
    try:
        if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in FRAMEWORKS:
            verifier.check_import(Path(source))
        verifier.check_passes()
        if device:
            verifier.check_dispatches(device)
            verifier.check_model(device)
    except _Departure:
        pass
    return verifier.findings


class _Verifier:
    def __init__(self, source: Any, options: Options) -> None:
        self.findings: list[Finding] = []
        self._options = options
        self._compilation = Compilation(source, dataclasses.replace(options, after_pass=self._check_pass))
        self._trials: list[_Trial] = []
        self._jit = Jit()
        self._module = self._compilation.advance("imported")
        self._model_bounds = model_bounds(self._module, self._compilation.precision)

    def choose_trials(self, arrays: Mapping[str, Array] | None, entry: str | None, seed: int) -> None:
        self._options.progress("Running the reference", 0, 0)
        interfaces, reference = read_interfaces(self._module), Reference(self._module, self._jit)
        entries = select_entries([interface.entry for interface in interfaces.values()], entry)

        def run(name: str, inputs: list[Array]) -> _Trial:
            arguments = interfaces[name].arguments(inputs, interfaces[name].initial_state)
            return _Trial(interfaces[name], inputs, arguments, reference.run(arguments, name))

        if arrays is None:
            self._trials = [on_seeded_inputs(each, seed, partial(run, each.name)) for each in entries]
        else:
            general = [each for each in entries if not interfaces[each.name].specializes]
            chosen, inputs = bind_arrays(general or entries, arrays)
            self._trials = [run(chosen.name, inputs)]

    def check_import(self, path: Path) -> None:
        name, bounds = FRAMEWORKS[path.suffix.lower()], model_bounds(self._module, "f32")
        self._options.progress(f"Running {name}", 0, 0)
        for trial in self._trials:
            finding = Finding("import", name, trial.name, Difference(), bounds)
            inputs = zip((each.name for each in trial.interface.entry.inputs), trial.inputs, strict=True)
            try:
                answer = ask_framework(path, dict(inputs))
            except NoAnswerError as error:
                self.findings.append(dataclasses.replace(finding, skipped=str(error)))
                continue
            outputs, state = trial.interface.split(trial.inputs, trial.results)
            ours, theirs = [*outputs, *state.values()], [*answer.outputs, *map(answer.state, state)]
            same_types = [each.dtype for each in ours] == [each.dtype for each in theirs]
            difference = compare(ours, theirs, finding.bounds) if same_types else INCOMPARABLE
            if answer.doubt and not difference.within_bounds:
                self.findings.append(dataclasses.replace(finding, skipped=answer.doubt))
            else:
                self._add(dataclasses.replace(finding, difference=difference))

    def check_passes(self) -> None:
        self._compilation.advance("optimized")
        if "optimized" in self._options.hooks:
            self._check_pass("the hook on optimized", self._module)

    def check_dispatches(self, device: Device) -> None:
        module = self._compilation.advance("dispatches")
        reference = Reference(module, self._jit)
        self._check_reference("phase", "dispatches", reference, self._model_bounds)
        pending = {
            symbol_name(op): op.operation
            for op in module.body.operations
            if "pipeline.kernel" in op.attributes
        }
        total = len(pending)

        def check(trial: _Trial, name: str, arguments: Sequence[Array], expected: Sequence[Array]) -> None:
            if function := pending.pop(name, None):
                self._options.progress("Checking dispatches", total - len(pending), total)
                self._check_dispatch(trial, function, device, arguments, expected)

        for trial in self._trials:
            reference.run(trial.arguments, trial.name, partial(check, trial))

    def check_model(self, device: Device) -> None:
        """Shows what single dispatches cannot: the memory plan, layouts and barriers."""
        with load(self._compilation.artifact(), device, cache=False) as model:
            self._options.progress("Running the whole model", 0, 0)

            def run(trial: _Trial) -> list[Array]:
                model.reset()
                state, name = trial.interface.result_states, trial.interface.specializes or trial.name
                outputs = as_list(model[name](*trial.inputs))
                return [*outputs, *(array for name, array in sorted(model.state().items()) if name in state)]

            for trial in self._trials:
                finding = Finding("model", trial.name, trial.name, Difference(), self._model_bounds)
                self._record(finding, partial(run, trial), trial.live(trial.results))

    def _check_pass(self, name: str, module: ir.Module) -> None:
        self._options.progress(f"Checking {name}", 0, 0)
        self._check_reference("pass", name, Reference(module, self._jit), EXACT)

    def _check_reference(self, stage: _Stage, name: str, reference: Reference, bounds: Bounds) -> None:
        def run(trial: _Trial) -> list[Array]:
            return trial.live(reference.run(trial.arguments, trial.name))

        for trial in self._trials:
            finding = Finding(stage, name, trial.name, Difference(), bounds)
            self._record(finding, partial(run, trial), trial.live(trial.results))

    def _check_dispatch(
        self,
        trial: _Trial,
        function: ir.Operation,
        device: Device,
        arguments: Sequence[Array],
        expected: Sequence[Array],
    ) -> None:
        from pipeline._driver.assemble import isolate_dispatch
        from pipeline_kernels import needed_elements

        name = symbol_name(function)
        kernel_options = dataclasses.replace(self._compilation.kernel_options, progress=None)
        sizes = tuple(trial.interface.sized(trial.inputs).words)
        artifact = isolate_dispatch(self._module, name, kernel_options, sizes)
        if sizes:
            pairs = zip(needed_elements(function, sizes), expected, strict=True)
            expected = [np.where(is_needed, each, np.zeros((), each.dtype)) for is_needed, each in pairs]
        tensors = artifact.manifest.entry_points[0].inputs
        inputs = [array.view(numpy_dtype(each.dtype)) for array, each in zip(arguments, tensors, strict=True)]
        bounds = dispatch_bounds(function, self._compilation.precision)
        (dispatch, *_) = artifact.manifest.entry_points[0].dispatches
        kind, source = function.attributes["pipeline.kernel"].value, dispatch.source
        with load(artifact, device, cache=False) as model:
            finding = Finding("dispatch", name, trial.name, Difference(), bounds, kind, source)
            self._record(finding, lambda: as_list(model(*inputs)), expected)

    def _record(self, finding: Finding, run: Callable[[], list[Array]], expected: Sequence[Array]) -> None:
        try:
            finding = dataclasses.replace(finding, difference=compare(run(), expected, finding.bounds))
        except InputError as error:
            finding = dataclasses.replace(
                finding, difference=Difference(within_bounds=False), failure=str(error)
            )
        self._add(finding)

    def _add(self, finding: Finding) -> None:
        self.findings.append(finding)
        if not finding.difference.within_bounds:
            raise _Departure
