"""The first step: the imported model against the framework that it comes from."""

from dataclasses import replace
from typing import Any

from torch_mlir import ir

from pipeline._driver.options import Options
from pipeline._reference import Jit, Reference
from pipeline._runtime.state import RANDOM_STATE
from pipeline._tools.verify.bounds import INCOMPARABLE, Difference, compare, float_bounds, model_bounds
from pipeline._tools.verify.findings import Finding
from pipeline._tools.verify.framework import Answer, Framework, NoAnswerError
from pipeline._tools.verify.layers import LayerDeparture, compare_layers
from pipeline._tools.verify.near_ties import NearTies
from pipeline._tools.verify.oracles import Oracles
from pipeline._tools.verify.trials import CallEffects, Trial
from pipeline_errors import PipelineError
from pipeline_ir.dtypes import Array


class ImportCheck:
    def __init__(self, oracles: Oracles, options: Options, module: ir.Module, jit: Jit) -> None:
        self._oracles, self._options, self._jit = oracles, options, jit
        self._of_floats, self._of_model = float_bounds(module), model_bounds(module, "f32")
        self._near_ties = NearTies(module, jit, "f32")

    def check(self, trial: Trial) -> Finding | None:
        """Returns None for an entry point that has no framework."""
        if not (name := self._oracles.name_for(trial.call)):
            return None
        finding = Finding("import", name, trial.call.entry.name, Difference(), self._of_floats, (str(trial),))
        self._options.progress(f"Running {name}", 0, 0)
        try:
            return self._compare(finding, *self._oracles.framework_for(trial))
        except NoAnswerError as error:
            return replace(finding, calls=(), skipped=str(error))

    def _compare(self, finding: Finding, framework: Framework, trial: Trial) -> Finding:
        answer = framework.run(trial)
        difference = self._difference(trial, answer)
        is_random = RANDOM_STATE in trial.expected.state
        has_random_shapes = is_random and bool(trial.call.interface.measured)
        if difference.within_bounds or (difference is INCOMPARABLE and not has_random_shapes):
            return replace(finding, difference=difference)
        if is_random:
            raise NoAnswerError("the model draws random numbers, and its framework draws other ones")
        try:
            obstacle = self._compare_layers(framework, trial)
        except LayerDeparture as found:
            return replace(finding, source=found.layer.name, difference=found.difference, bounds=found.bounds)
        if not obstacle and (self._of_model.has_ties or answer.may_drift):
            reason = "each layer agrees when it is given the same operands" * self._of_model.has_ties
            return replace(finding, difference=replace(difference, within_bounds=True), near_ties=reason)

        def evaluate(reference: Reference) -> list[Array]:
            return _aligned(trial.replay(reference), answer)[0]

        ours, theirs = _aligned(trial.expected, answer)
        loose = replace(finding, bounds=self._of_model, doubt=f"its layers were not compared: {obstacle}")
        finding = self._near_ties.judged(loose, theirs, ours, evaluate)
        if answer.doubt and not finding.passed:
            raise NoAnswerError(answer.doubt)
        return finding

    def _compare_layers(self, framework: Framework, trial: Trial) -> str:
        """Empty if the framework, fed our result for each layer, gives our outputs. Else why not."""
        self._options.progress("Comparing layers", 0, 0)
        try:
            with framework.layered(trial) as call:
                answer = compare_layers(call, self._options, self._jit, self._of_floats)
        except PipelineError as error:
            return str(error).partition("\n")[0]
        return "" if self._difference(trial, answer).within_bounds else "taken apart, it gives other results"

    def _difference(self, trial: Trial, answer: Answer) -> Difference:
        ours, theirs = _aligned(trial.expected, answer)
        same_types = [array.dtype for array in ours] == [array.dtype for array in theirs]
        bounds = replace(self._of_floats, codes=0) if answer.has_exact_codes else self._of_floats
        return compare(ours, theirs, bounds) if same_types else INCOMPARABLE


def _corner(array: Array) -> Any:
    """The index of the valid part of a padded state, given an array of that part's shape."""
    return ..., *map(slice, array.shape)


def _aligned(ours: CallEffects, theirs: Answer) -> tuple[list[Array], list[Array]]:
    """The arrays that both have, side by side."""
    state = [ours.state[name][_corner(array)] for name, array in theirs.state.items()]
    return [*ours.outputs, *state, *ours.inputs], [*theirs.outputs, *theirs.state.values(), *theirs.inputs]
