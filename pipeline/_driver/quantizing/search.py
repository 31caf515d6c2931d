"""`--max-error`: a small mix of schemes whose error stays within a bound.

The planner proposes a mix from the layers' costs. Each is compiled as it would ship, and run on samples that
nothing else has seen. How far that is from the bound sets the next proposal's budget.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch_mlir import ir

from dialect_passes import Layer, Recipe, Scheme, find_layers, quantize_model, store_halves
from pipeline._driver.quantizing.batches import Sample
from pipeline._driver.quantizing.errors import OutputError, Sums, output_sums
from pipeline._driver.quantizing.mixes import Mix
from pipeline._driver.quantizing.planner import Planner
from pipeline._driver.quantizing.runner import Runner
from pipeline._driver.quantizing.splits import by_entry
from pipeline_errors import CompileError, UsageError
from pipeline_ir.attributes import PRECISION, SPECIALIZES
from pipeline_ir.control import function_of
from pipeline_ir.editing import clone_module
from pipeline_ir.traversal import symbol_name

# It goes on past these only while no mix has met the bound.
_TRIALS = 5
# A mix that saves less than this share is not worth a trial.
_LEAST_GAIN = 0.002
# Each budget aims this much below the bound, and further after each miss.
_CAUTION = 0.97
# No bound is looser than this, whose square is still finite.
_ANY_ERROR = 1e100
# The margin, in standard errors: a set of as many new samples stays within it about 19 times in 20.
_STANDARD_ERRORS = 2.5
# By what share one sample's squared error is expected to vary. It counts as one more sample.
_USUAL_SPREAD = 0.3


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    errors: list[OutputError]
    # The worst float output's error, with the margin for other samples.
    bound: float


class _Trials:
    def __init__(self, module: ir.Module, recipe: Recipe, samples: Sequence[Sample], runner: Runner) -> None:
        self._module, self._recipe, self._samples, self._runner = module, recipe, samples, runner
        self._expected = list(runner.exact().results(module, samples, "Running the float model"))
        self.count = 0
        if not any("float" in array.dtype.name for outputs in self._expected for array in outputs.values()):
            raise UsageError("--max-error bounds the error of float outputs, and this model has none")

    def run(self, mix: Mix) -> Trial:
        self.count += 1
        self._runner.progress(activity := f"Trying mix {self.count}", 0, 0)
        module = clone_module(self._module)
        recipe = quantize_model(module, replace(self._recipe, layers={**self._recipe.layers, **mix}))
        if _is_rounded(module):
            store_halves(module)
        outputs = output_sums(self._expected, self._runner.results(module, self._samples, activity))
        bound = max(_with_margin(sums) for sums in outputs.values() if sums.is_float)
        return Trial(recipe, [sums.summary(*key) for key, sums in outputs.items()], bound)


class _Budget:
    """What the planner's squared errors may add up to. The layers that it does not choose reach `floor`."""

    def __init__(self, most: float, floor: float) -> None:
        self._most, self._floor = min(most, _ANY_ERROR), min(floor, _ANY_ERROR)
        self.next = self._allowed = self._most**2 - self._floor**2
        # Those of the boldest mix that has passed, and of the most careful that has not.
        self._passed, self._failed = 0.0, math.inf
        self._misses = 0

    def learn(self, planned: float, reached: float) -> None:
        """From a mix's squared error as planned, and its error as tried."""
        if reached <= self._most:
            self._passed = planned
        else:
            self._failed, self._misses = planned, self._misses + 1
        excess = min(max((min(reached, _ANY_ERROR) ** 2 - self._floor**2) / self._allowed, 0.01), 100)
        self.next = planned / excess * _CAUTION ** (1 if self._passed else 3**self._misses)
        if self._passed and self._failed < math.inf and not self._passed < self.next < self._failed:
            self.next = math.sqrt(self._passed * self._failed)


def find_mix(
    module: ir.Module,
    recipe: Recipe,
    most: float,
    seen: Sequence[Sample],
    held_out: Sequence[Sample],
    runner: Runner,
) -> Trial:
    """The layers that the recipe names keep their schemes. The module is calibrated, and is left as it is."""
    free = [layer for layer in find_layers(module) if layer.name not in recipe.layers]
    _require_samples(free, seen)
    trials, floats = _Trials(module, recipe, held_out, runner), {layer.name: Scheme.FLOAT for layer in free}
    has_floor = _is_rounded(module) or set(recipe.layers.values()) - {Scheme.FLOAT}
    best = trials.run(floats) if has_floor else None
    if best and best.bound > most:
        cause = "the layers that the recipe names" if recipe.layers else "the precision"
        raise CompileError(
            f"no mix keeps the error within {most:g}: it is up to {best.bound:.3g} from {cause}"
        )
    if free:
        planner, budget = (
            Planner(module, free, recipe, seen, runner),
            _Budget(most, best.bound if best else 0),
        )
        least_price = planner.price(floats)
        while best is None or trials.count < _TRIALS:
            mix = planner.plan(budget.next)
            if planner.price(mix) >= least_price * (1 - _LEAST_GAIN):
                break
            trial = trials.run(mix)
            budget.learn(planner.squared_error(mix), trial.bound)
            if trial.bound <= most:
                best, least_price = trial, planner.price(mix)
    if best is None:
        raise CompileError(
            f"no mix keeps the error within {most:g}, short of leaving every layer in floats. "
            "Allow more: 0.01 is an error of 1%"
            if free
            else "the model has no float layers for --max-error to quantize"
        )
    return best


def _is_rounded(module: ir.Module) -> bool:
    """Whether its precision changes the results even of layers that stay in floats."""
    return PRECISION.get(module.operation) not in (None, "f32")


def _require_samples(layers: Sequence[Layer], samples: Sequence[Sample]) -> None:
    sampled = by_entry(samples)
    for layer in layers:
        functions = [function_of(reader.op) for reader in layer.readers]
        entries = [SPECIALIZES.get(function) or symbol_name(function) for function in functions]
        if sampled.keys().isdisjoint(entries):
            raise UsageError(
                f"--max-error cannot measure {layer.name}: no sample is for the entry point {entries[0]}. "
                "Add some, or give its layers their schemes in a recipe"
            )


def _with_margin(sums: Sums) -> float:
    """What the error is likely to stay within on other samples, from how it varies among these."""
    if sums.error in (0, math.inf):
        return sums.error
    lost, whole = np.array(sums.samples).T
    deviations = (lost - whole * sums.error**2) / lost.mean()
    standard_error = math.sqrt(deviations @ deviations + _USUAL_SPREAD**2) / len(lost)
    return sums.error * math.sqrt(1 + _STANDARD_ERRORS * standard_error)
