"""The inputs of one layer must agree in the ratios of their channels' scales, but may differ in size.

A small one is amplified to the size of the largest before their range is chosen, and its scales are then
divided by that *gain*. A gain is a power of two, so the ratios stay exact.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from torch_mlir import ir

from dialect_passes._quantizer.static.groups import Group
from pipeline_ir.attributes.calibration import Statistics
from pipeline_ir.dtypes import Array
from pipeline_ir.values import type_of

# Keeps squares finite in f32.
_MOST_GAIN = 2.0**24


def find_gains(parts: Sequence[Group], statistics: Mapping[ir.Value, Statistics]) -> dict[ir.Value, float]:
    """The tensors of a part have one gain, with which neither its widest nor its usual channel stands out."""
    values = [value for part in parts for value in part.values]
    # Scales in f16 may be subnormal, and would lose their ratios.
    if len(parts) == 1 or any(type_of(value) == "f16" for value in values):
        return dict.fromkeys(values, 1.0)
    widths = [np.concatenate([_widths(statistics[value]) for value in part.values]) for part in parts]
    sizes = np.array([(own.max(), np.median(own[own > 0])) for own in widths])
    gains = np.minimum(2 ** np.floor(np.log2((sizes.max(0) / sizes).min(1))), _MOST_GAIN)
    return {value: float(gain) for part, gain in zip(parts, gains, strict=True) for value in part.values}


def amplified(seen: Statistics, gain: float) -> Statistics:
    powers = {"least": 1, "most": 1, "mean": 1, "centres": 1, "squares": 2}
    known = {name: array for name in powers if (array := getattr(seen, name)) is not None}
    return replace(seen, **{name: array * gain ** powers[name] for name, array in known.items()})


def _widths(seen: Statistics) -> Array:
    return np.maximum(-seen.least, seen.most).astype(np.float64)
