"""Which scheme each layer should get, by what it costs alone. A cost is measured only once a mix needs it."""

from collections.abc import Sequence

from torch_mlir import ir

from dialect_passes import Layer, Recipe, Scheme, stored_bytes
from pipeline._driver.quantizing.batches import Sample
from pipeline._driver.quantizing.costs import layer_costs
from pipeline._driver.quantizing.mixes import Mix, Option, cheapest_mix
from pipeline._driver.quantizing.runner import Runner

_WEIGHTS_ONLY = (Scheme.INT4_COARSE, Scheme.INT4, Scheme.INT8, Scheme.F16)
_WITH_ACTIVATIONS = (Scheme.W4A8_COARSE, Scheme.W4A8, Scheme.W8A8, Scheme.INT8, Scheme.F16)
# int8 is as small as w8a8, and closer. It is priced higher where the user wants integer arithmetic.
_FLOAT_ARITHMETIC = 1.5
# A scheme whose error follows well enough from that of another, with the usual ratio of the two.
_ALIKE = {
    Scheme.INT4_COARSE: (Scheme.INT4, 0.72),
    Scheme.W4A8_COARSE: (Scheme.W4A8, 0.75),
    Scheme.INT8: (Scheme.F16, 0.06),
}
# No rounding is free, even if these samples do not show it.
_LEAST_ERROR = 1e-7
# A later mix may have this much less of a budget, and still need no more measurements.
_HEADROOM = 4


class Planner:
    def __init__(
        self, module: ir.Module, layers: Sequence[Layer], samples: Sequence[Sample], runner: Runner, a8: bool
    ) -> None:
        """It chooses for `layers`, and with `a8` quantizes their activations too."""
        self._module, self._samples, self._runner = module, samples, runner
        self._prices = {layer.name: _prices(layer, a8) for layer in layers}
        self._errors: dict[tuple[str, Scheme], float] = {}

    def plan(self, budget: float) -> Mix:
        """The cheapest mix whose `squared_error` is within a budget."""
        while missing := self._unmeasured(mix := self._cheapest(budget)):
            recipe = Recipe(layers=self._unmeasured(self._cheapest(budget / _HEADROOM)) | missing)
            for cost in layer_costs(self._module, recipe, self._samples, self._runner):
                self._record(cost.name, cost.scheme, cost.error)
        return mix

    def price(self, mix: Mix) -> float:
        return sum(self._prices[name][scheme] for name, scheme in mix.items())

    def squared_error(self, mix: Mix) -> float:
        return sum(self._option(name, scheme).squared_error for name, scheme in mix.items())

    def _record(self, name: str, scheme: Scheme, error: float) -> None:
        self._errors[name, scheme] = max(error, _LEAST_ERROR)
        if scheme in _ALIKE:
            finer, ratio = _ALIKE[scheme]
            self._errors[name, finer] = max(error * ratio, _LEAST_ERROR)
        if error == 0 and scheme.weight_bits == 4:
            # Other inputs may reach it, as in a branch that these did not take.
            self._prices[name] = {x: price for x, price in self._prices[name].items() if x.weight_bits != 4}

    def _option(self, name: str, scheme: Scheme) -> Option:
        """What is not yet measured counts as free, so that it is tried."""
        return Option(self._prices[name][scheme], self._errors.get((name, scheme), 0) ** 2)

    def _cheapest(self, budget: float) -> Mix:
        options = {name: {x: self._option(name, x) for x in own} for name, own in self._prices.items()}
        return cheapest_mix(options, budget)

    def _unmeasured(self, mix: Mix) -> Mix:
        return {name: x for name, x in mix.items() if x != Scheme.FLOAT and (name, x) not in self._errors}


def _prices(layer: Layer, a8: bool) -> dict[Scheme, float]:
    """Its bytes in each scheme that makes it smaller, and in floats."""
    a8 = a8 and any(reader.activation is not None for reader in layer.readers)
    whole, prices = stored_bytes(layer, Scheme.FLOAT), dict[Scheme, float]()
    for scheme in _WITH_ACTIVATIONS if a8 else _WEIGHTS_ONLY:
        size = stored_bytes(layer, scheme)
        if size < (whole if scheme == scheme.fine else min(whole, stored_bytes(layer, scheme.fine))):
            prices[scheme] = size * _FLOAT_ARITHMETIC if a8 and scheme == Scheme.INT8 else size
    return prices | {Scheme.FLOAT: whole}
