"""Which scheme each layer should get, by what it costs alone. A cost is measured only once a mix needs it."""

import math
from collections.abc import Sequence

from torch_mlir import ir

from dialect_passes import Layer, Recipe, Scheme, forget_calibration, stored_bytes, values_to_observe
from pipeline._driver.quantizing.batches import Sample
from pipeline._driver.quantizing.calibration import calibrate
from pipeline._driver.quantizing.costs import layer_costs
from pipeline._driver.quantizing.mixes import Mix, Option, cheapest_mix
from pipeline._driver.quantizing.runner import Runner
from pipeline._driver.quantizing.splits import halves
from pipeline_ir.editing import clone_module

_WEIGHTS_ONLY = (Scheme.INT4_COARSE, Scheme.INT4, Scheme.INT8_COARSE, Scheme.INT8, Scheme.F16)
_WITH_ACTIVATIONS = (Scheme.W4A8_COARSE, Scheme.W4A8, Scheme.W8A8, Scheme.INT8, Scheme.F16)
# int8 is as small as w8a8, and closer. It is priced higher where the user wants integer arithmetic.
_FLOAT_ARITHMETIC = 1.5
# The usual error of each scheme for the same layer, beside that of int8.
_USUAL_ERRORS = {
    Scheme.INT4_COARSE: 19,
    Scheme.INT4: 14,
    Scheme.INT8_COARSE: 1.3,
    Scheme.INT8: 1,
    Scheme.F16: 0.06,
}
# An error that is guessed from one of 4 bits is measured once it takes this share of the budget.
_MOST_GUESSED = 0.02
# No rounding is free, even if these samples do not show it.
_LEAST_ERROR = 1e-7
# A later mix may have this much less of a budget, and still need no more measurements.
_HEADROOM = 4


class Planner:
    def __init__(
        self,
        module: ir.Module,
        layers: Sequence[Layer],
        family: Recipe,
        samples: Sequence[Sample],
        runner: Runner,
    ) -> None:
        """It chooses for `layers`, among schemes like the recipe's own."""
        # Rounding fits the samples that calibrate it, on which a layer can seem to cost half of what it does.
        fitted, self._samples = halves(samples)
        self._module, self._runner = clone_module(module), runner
        forget_calibration(self._module)
        calibrate(self._module, fitted, runner, values_to_observe(self._module, family))
        self._prices = {layer.name: _prices(layer, family.scheme.quantizes_activations) for layer in layers}
        self._errors: dict[tuple[str, Scheme], float] = {}
        self._guesses: dict[tuple[str, Scheme], float] = {}

    def plan(self, budget: float) -> Mix:
        """The cheapest mix whose `squared_error` is within a budget."""
        while missing := self._to_measure(mix := self._cheapest(budget), budget):
            # Each round of measurements is a compilation, so it takes in what the next ones would.
            for other in (mix, self._cheapest(budget / _HEADROOM)):
                missing = self._to_measure(other, budget / _HEADROOM) | missing
            recipe = Recipe(layers=missing)
            for cost in layer_costs(self._module, recipe, self._samples, self._runner):
                self._record(cost.name, cost.scheme, cost.error)
        return mix

    def price(self, mix: Mix) -> float:
        return sum(self._prices[name][scheme] for name, scheme in mix.items())

    def squared_error(self, mix: Mix) -> float:
        return sum(self._option(name, scheme).squared_error for name, scheme in mix.items())

    def _record(self, name: str, scheme: Scheme, error: float) -> None:
        """It tells the errors with other groups or more bits too, but from 4 bits to more only roughly."""
        if error == 0 and scheme.weight_bits == 4:
            # Other inputs may reach it, as in a branch that these did not take.
            self._prices[name] = {x: price for x, price in self._prices[name].items() if x.weight_bits != 4}
        error = self._errors[name, scheme] = max(error, _LEAST_ERROR)
        if scheme == Scheme.W4A8_COARSE:
            self._errors[name, Scheme.W4A8] = (
                error * _USUAL_ERRORS[Scheme.INT4] / _USUAL_ERRORS[Scheme.INT4_COARSE]
            )
        for other, usual in _USUAL_ERRORS.items() if scheme in _USUAL_ERRORS else ():
            if other.fine == scheme.fine or usual < _USUAL_ERRORS[scheme]:
                is_rough = scheme.weight_bits == 4 and other.weight_bits != 4
                known = self._guesses if is_rough else self._errors
                known.setdefault((name, other), max(error * usual / _USUAL_ERRORS[scheme], _LEAST_ERROR))

    def _option(self, name: str, scheme: Scheme) -> Option:
        """An error of which nothing is known counts as none, so that it gets measured."""
        error = self._errors.get((name, scheme)) or self._guesses.get((name, scheme), 0)
        return Option(self._prices[name][scheme], error**2)

    def _cheapest(self, budget: float) -> Mix:
        options = {name: {x: self._option(name, x) for x in own} for name, own in self._prices.items()}
        return cheapest_mix(options, budget)

    def _to_measure(self, mix: Mix, budget: float) -> Mix:
        return {
            name: scheme
            for name, scheme in mix.items()
            if scheme != Scheme.FLOAT
            and (name, scheme) not in self._errors
            and self._guesses.get((name, scheme), math.inf) ** 2 >= budget * _MOST_GUESSED
        }


def _prices(layer: Layer, a8: bool) -> dict[Scheme, float]:
    """Its bytes in each scheme that makes it smaller, and in floats."""
    a8 = a8 and any(reader.activation is not None for reader in layer.readers)
    whole, prices = stored_bytes(layer, Scheme.FLOAT), dict[Scheme, float]()
    for scheme in _WITH_ACTIVATIONS if a8 else _WEIGHTS_ONLY:
        size = stored_bytes(layer, scheme)
        if size < (whole if scheme == scheme.fine else min(whole, stored_bytes(layer, scheme.fine))):
            prices[scheme] = size * _FLOAT_ARITHMETIC if a8 and scheme == Scheme.INT8 else size
    return prices | {Scheme.FLOAT: whole}
