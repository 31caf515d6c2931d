"""The steps of a verification: the import, each pass, each dispatch, and then the whole program."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch_mlir import ir

from dialect_passes import IntegerOps, QuantizeModel
from pipeline._artifact.dtypes import numpy_dtype
from pipeline._driver.compilation import Compilation
from pipeline._driver.loading import REFERENCE
from pipeline._driver.options import Options
from pipeline._reference import Jit, Reference
from pipeline._reference.interface import read_interfaces
from pipeline._runtime.arrays import to_array
from pipeline._runtime.base_model import as_list
from pipeline._tools.inputs import bind_arrays, select_entries
from pipeline._tools.verify.bounds import (
    EXACT,
    Bounds,
    Difference,
    dispatch_bounds,
    model_bounds,
    with_int8_activations,
)
from pipeline._tools.verify.findings import Finding, Stage, Verification
from pipeline._tools.verify.import_check import ImportCheck
from pipeline._tools.verify.near_ties import NearTies
from pipeline._tools.verify.oracles import Oracles
from pipeline._tools.verify.pairs import Unpaired
from pipeline._tools.verify.trials import CallEffects, EntryCall, Planner, Trial
from pipeline._units import format_count
from pipeline.runtime import Device, Model, load
from pipeline_errors import InputError
from pipeline_ir.attributes import KERNEL, REGION, SPECIALIZES
from pipeline_ir.dtypes import Array
from pipeline_ir.editing import clone_module
from pipeline_ir.locations import describe_location, without_folders
from pipeline_ir.ranges import sizes_position
from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import functions_by_name, nested_ops, symbol_name

# A dispatch in a loop is checked in so many steps. In the first, what the loop carries is often zeros.
_CHECKED_STEPS = 2


class _Departure(Exception):
    """Ends the verification, since all that follows a wrong step is wrong too."""


def check_steps(
    source: Any,
    options: Options,
    choice: int | str | Device | None,
    inputs: Any,
    entry: str | None,
    seed: int,
) -> Verification:
    """`pipeline.verify` describes the arguments. Kernels are checked only on a Vulkan device."""
    device = None if choice == REFERENCE else choice if isinstance(choice, Device) else Device(choice)
    if device:
        options = replace(options, device=device.info)
    verifier = _Verifier(source, options)
    verifier.plan(None if inputs is None else _by_name(inputs), entry, seed)
    with suppress(_Departure):
        verifier.check_import()
        verifier.check_passes()
        if device:
            verifier.check_dispatches(device)
            verifier.check_model(device)
    findings = tuple(verifier.findings.values())
    gaps = tuple(dict.fromkeys([*verifier.gaps, *(gap for finding in findings for gap in finding.gaps)]))
    return Verification(device.info.name if device else REFERENCE, findings, gaps)


def _by_name(inputs: Any) -> dict[str, Array]:
    if not isinstance(inputs, Mapping):
        listed = inputs if isinstance(inputs, tuple | list) else [inputs]
        inputs = {f"arr_{position}": value for position, value in enumerate(listed)}
    return {name: to_array(value) for name, value in inputs.items()}


class _Verifier:
    def __init__(self, source: Any, options: Options) -> None:
        self.findings: dict[tuple[str, str, str], Finding] = {}
        self._compilation = Compilation(source, replace(options, after_pass=self._check_pass))
        self._trials: list[Trial] = []
        self._jit = Jit(options.kernels)
        self._compilation.advance("import-model")
        self._unquantized = clone_module(self._compilation.for_reference())
        self._module = self._compilation.imported_for_reference()
        # A transformers model under `context` has become several modules by now.
        source, self._options = self._compilation.source, replace(self._compilation.options, after_pass=None)
        self._model_bounds = model_bounds(self._module, self._compilation.precision)
        self._pass_bounds = EXACT
        self._near_ties = NearTies(self._module, self._jit, self._compilation.precision)
        self._oracles = Oracles(source, self._options)
        self.gaps = self._oracles.gaps()

    def plan(self, arrays: Mapping[str, Array] | None, entry: str | None, seed: int) -> None:
        self._options.progress("Running the reference", 0, 0)
        interfaces = read_interfaces(self._module)
        state = {
            name: array
            for interface in interfaces.values()
            for name, array in interface.initial_state.items()
        }
        planner = Planner(Reference(self._module, self._jit), state, seed)
        entries = select_entries([interface.entry for interface in interfaces.values()], entry)
        chosen, given = [interfaces[entry.name] for entry in entries], list[Array]()
        if arrays is not None:
            general = [interface.entry for interface in chosen if not interface.specializes]
            fitting, given = bind_arrays(general or entries, arrays)
            chosen = [interfaces[fitting.name]]
            planner.add_given(EntryCall(chosen[0], given))
        others = chosen
        if self._options.context and not self._compilation.is_language_model:
            from pipeline._tools.verify.decoders import add_texts, has_growing_past

            others = [interface for interface in chosen if not has_growing_past(interface)]
            for interface in filter(has_growing_past, chosen):
                add_texts(planner, interface)
        planner.add_sizes(others, given)
        planner.add_examples(
            [*filter(None, map(self._oracles.example_call, chosen if arrays is None else ()))]
        )
        if not planner.trials:
            raise InputError(f"{planner.gaps[0]}. Give some with --inputs")
        self._trials, self.gaps = planner.trials, self.gaps + planner.gaps

    def check_import(self) -> None:
        """The framework knows nothing of our quantizer, nor of `--state`."""
        module, trials, compilation = self._module, self._trials, self._compilation
        plain = replace(self._options, quantize=None, calibration=None, max_error=None, precision=None)
        if any(remark.pass_name == QuantizeModel.name for remark in compilation.remarks):
            module, reference = self._unquantized, Reference(self._unquantized, self._jit)
            trials = [trial.on(reference) for trial in trials]
        if plain.state:
            stateless = Compilation(compilation.source, replace(plain, state={}, hooks={}))
            paired, module = module, stateless.imported_for_reference()
            unpaired = Unpaired(module, paired, plain.state, compilation.keys, self._jit)
            trials = list(map(unpaired.trial, trials))
        check = ImportCheck(self._oracles, plain, module, self._jit).check
        for finding in filter(None, map(check, trials)):
            self._add(finding)

    def check_passes(self) -> None:
        for phase in ("optimized", "linalg"):
            self._compilation.advance(phase)
            if phase in self._options.hooks:
                self._check_pass(f"the hook on {phase}", self._compilation.module)

    def check_dispatches(self, device: Device) -> None:
        from pipeline_kernels import can_isolate, has_int8_activations

        module = self._compilation.advance("dispatches")
        if has_int8_activations(module):
            self._model_bounds = with_int8_activations(self._model_bounds)
        reference = Reference(module, self._jit)
        self._check_reference("phase", "dispatches", reference, self._model_bounds)
        near_ties = NearTies(module, self._jit, self._compilation.precision)
        kernels = {symbol_name(op): op.operation for op in module.body.operations if KERNEL.is_on(op)}
        # Sizes choose among kernels. Of the calls at one size, the last has the most in its state.
        trials = {str(trial.call): trial for trial in self._trials}.values()
        runs: Counter[tuple[str, str]] = Counter()

        def check(trial: Trial, name: str, arguments: Sequence[Array], expected: Sequence[Array]) -> None:
            if name in kernels and runs[key := (name, str(trial.call))] < _CHECKED_STEPS:
                self._options.progress("Checking dispatches", len(runs), len(kernels) * len(trials))
                runs[key] += 1
                if can_isolate(kernels[name]):
                    self._check_dispatch(trial, kernels[name], device, arguments, expected, near_ties)

        for trial in trials:
            arguments = trial.call.interface.arguments(trial.call.inputs, trial.state)
            reference.run(arguments, trial.call.entry.name, partial(check, trial))
        self._note_unreached(module, {name for name, _ in runs})

    def check_model(self, device: Device) -> None:
        """Shows what single dispatches cannot: the memory plan, layouts, barriers, and what calls leave."""
        with load(self._compilation.artifact(), device, cache=False) as model:
            self._options.progress("Running the whole model", 0, 0)
            for trial in self._trials:
                finding = _finding("model", trial.call.entry.name, trial, self._model_bounds)
                self._compare(finding, trial, partial(_on_device, model, trial))

    def _note_unreached(self, module: ir.Module, reached: set[str]) -> None:
        functions = functions_by_name(module)
        called = {trial.call.interface.specializes or trial.call.entry.name for trial in self._trials}
        bodies = (x for x in entry_points(module) if (SPECIALIZES.get(x) or symbol_name(x)) in called)
        inner = (call for body in bodies for call in _dispatches_in_regions(body, functions))
        if missed := [call for call in inner if call.attributes["callee"].value not in reached]:
            place = without_folders(describe_location(missed[0].location))
            self.gaps.append(
                f"No call reached {format_count(len(missed), 'dispatch')} in a branch or a loop, "
                f"first at {place}. Give inputs that do with --inputs"
            )

    def _check_pass(self, name: str, _: ir.Module) -> None:
        self._options.progress(f"Checking {name}", 0, 0)
        module = self._compilation.for_reference()
        if IntegerOps.name in name.split(" + "):
            # It sums in integers as a kernel would, and the passes after it inherit the difference.
            self._pass_bounds = self._model_bounds
        self._check_reference("pass", name, Reference(module, self._jit), self._pass_bounds)

    def _check_reference(self, stage: Stage, name: str, reference: Reference, bounds: Bounds) -> None:
        for trial in self._trials:
            run = partial(trial.call.run, reference, trial.state)
            self._compare(_finding(stage, name, trial, bounds), trial, run)

    def _check_dispatch(
        self,
        trial: Trial,
        function: ir.Operation,
        device: Device,
        arguments: Sequence[Array],
        results: Sequence[Array],
        near_ties: NearTies,
    ) -> None:
        from pipeline._driver.assemble import isolate_dispatch
        from pipeline_kernels import needed_elements

        name = symbol_name(function)
        # Its own tensor of sizes has those that are measured by now.
        at = sizes_position(function)
        sizes = tuple(
            trial.call.interface.size_words(trial.call.inputs) if at is None else arguments[at].tolist()
        )
        artifact = isolate_dispatch(self._compilation.module, name, self._compilation.kernel_options, sizes)

        def needed(arrays: Sequence[Array]) -> Sequence[Array]:
            pairs = zip(needed_elements(function, sizes), arrays, strict=True) if sizes else ()
            return [
                np.where(is_needed, array, np.zeros((), array.dtype)) for is_needed, array in pairs
            ] or arrays

        (entry,) = artifact.manifest.entry_points
        inputs = [
            array.view(numpy_dtype(tensor.dtype))
            for array, tensor in zip(arguments, entry.inputs, strict=True)
        ]
        finding = _finding("dispatch", name, trial, dispatch_bounds(function, self._compilation.precision))
        kind, source = KERNEL.of(function), entry.dispatches[0].source
        with load(artifact, device, cache=False) as model:
            self._judge(
                replace(finding, kind=kind, source=source),
                lambda: as_list(model(*inputs)),
                needed(results),
                lambda reference: needed(reference.run(arguments, name)),
                near_ties,
            )

    def _compare(self, finding: Finding, trial: Trial, run: Callable[[], CallEffects]) -> None:
        self._judge(
            finding,
            lambda: run().arrays,
            trial.expected.arrays,
            lambda reference: trial.replay(reference).arrays,
            self._near_ties,
        )

    def _judge(
        self,
        finding: Finding,
        run: Callable[[], Sequence[Array]],
        expected: Sequence[Array],
        evaluate: Callable[[Reference], Sequence[Array]],
        near_ties: NearTies,
    ) -> None:
        try:
            finding = near_ties.judged(finding, run(), expected, evaluate)
        except InputError as error:
            finding = replace(finding, difference=Difference(within_bounds=False), failure=str(error))
        self._add(finding)

    def _add(self, finding: Finding) -> None:
        key = finding.stage, finding.name, finding.entry_point
        self.findings[key] = self.findings[key].joined(finding) if key in self.findings else finding
        if not finding.passed:
            raise _Departure


def _dispatches_in_regions(
    function: ir.Operation, functions: Mapping[str, ir.Operation]
) -> Iterator[ir.Operation]:
    for call in (op for op in nested_ops(function) if op.name == "func.call"):
        if REGION.is_on(callee := functions[call.attributes["callee"].value]):
            yield from _dispatches_in_regions(callee, functions)
        elif REGION.is_on(function):
            yield call


def _finding(stage: Stage, name: str, trial: Trial, bounds: Bounds) -> Finding:
    return Finding(stage, name, trial.call.entry.name, Difference(), bounds, (str(trial),))


def _on_device(model: Model, trial: Trial) -> CallEffects:
    model.reset()
    for call in trial.calls:
        inputs = [array.copy() for array in call.inputs]
        outputs = as_list(model[call.interface.specializes or call.entry.name](*inputs))
    state = model.state()
    return CallEffects(outputs, {name: state[name] for name in trial.expected.state}, inputs)
