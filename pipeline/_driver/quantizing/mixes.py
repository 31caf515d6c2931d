"""The cheapest choice of one option for each layer, within a budget of error: a knapsack."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dialect_passes import Scheme

# The budget is counted in so many parts.
_PARTS = 1 << 15
# A saving below this share of the price is worth no error.
_NEGLIGIBLE = 0.002

Mix = dict[str, Scheme]


class Option(NamedTuple):
    price: float
    # Layers' errors are nearly independent, so their squares add up.
    squared_error: float


def cheapest_mix(layers: Mapping[str, Mapping[Scheme, Option]], budget: float) -> Mix:
    """The squared errors add up to at most `budget`. Each layer must have an option with none."""

    def parts(option: Option) -> int:
        if option.squared_error > budget:
            return _PARTS + 1
        return int(option.squared_error and np.ceil(option.squared_error / budget * _PARTS))

    # For each number of parts: the least price of the layers so far, and each one's option at that.
    prices, picks = np.zeros(_PARTS + 1), {}
    for name, options in layers.items():
        totals = np.full((len(options), _PARTS + 1), np.inf)
        for row, option in zip(totals, options.values(), strict=True):
            row[parts(option) :] = prices[: _PARTS + 1 - parts(option)] + option.price
        prices, picks[name] = totals.min(0), totals.argmin(0).astype(np.uint8)
    left, mix = int(np.argmax(prices <= prices[-1] * (1 + _NEGLIGIBLE))), {}
    for name in reversed(picks):
        mix[name] = list(layers[name])[picks[name][left]]
        left -= parts(layers[name][mix[name]])
    return {name: mix[name] for name in layers}
