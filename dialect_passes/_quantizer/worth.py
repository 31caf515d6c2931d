"""Which layers are too small or too sensitive for a model's scheme, judged from the weights and the graph.

Rounding any one layer costs the outputs about as much, whatever its size. So a few more bytes buy the most in
the smallest layers.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch_mlir import ir

from dialect_passes._quantizer.dynamic import drawback
from dialect_passes._quantizer.halves import why_not_halves
from dialect_passes._quantizer.layers import Kind, Layer
from dialect_passes._quantizer.observed import statistics_of
from dialect_passes._quantizer.recipe import Scheme
from dialect_passes._quantizer.rounding import coding_of
from dialect_passes._quantizer.static.inputs import inputs_of
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import users

# The share of a model's weights that may get the finer scheme. One float layer would break a chain of w8a8.
_SPARED = {Scheme.INT4: 0.07, Scheme.W4A8: 0.07, Scheme.INT8: 0.0025}
# A layer of fewer weights, that is also less than this share of the model, stays in floats.
_FEW_WEIGHTS, _MINOR = 1024, 0.02
# With shorter rows, the scales take much of what 4 bits would save.
_SHORT_ROW = 16
# Queries and keys cost a tenth of what other layers do, since their errors only shift a softmax.
_SCORES = 0.1
# A window spreads a wave over this many frequencies, which hold this share of its power.
_LOBE, _IN_LOBE, _SHORTEST_WAVE = 5, 0.9, 64
_SAMPLED_ROWS, _SEARCHED_OPS = 64, 48


class Choice(NamedTuple):
    scheme: Scheme
    # Empty for the scheme that was asked for.
    reason: str = ""


class _Harm(NamedTuple):
    """Of rounding to the nearest, in a sample of a layer's rows."""

    # The square of a step between codes, relative to a typical weight.
    noise: float
    # The share of the weights that become zero.
    lost: float


def choose_schemes(layers: Sequence[Layer], scheme: Scheme) -> dict[Layer, Choice]:
    """What each layer gets in a model of this scheme."""
    if scheme == Scheme.F16:
        reasons = {layer: why_not_halves(layer) for layer in layers}
        return {layer: Choice(Scheme.FLOAT if why else scheme, why or "") for layer, why in reasons.items()}
    if scheme.weight_bits is None:
        return dict.fromkeys(layers, Choice(scheme))
    total = sum(layer.size for layer in layers)
    choices = {layer: _by_itself(layer, scheme, total) for layer in layers}
    budget = total * _SPARED.get(scheme.fine, 0)
    budget -= sum(layer.size for layer in layers if choices[layer].reason)
    others = [layer for layer in layers if not choices[layer].reason and layer.size <= budget]
    for layer in sorted(others, key=lambda layer: -_cost(layer, scheme) / layer.size):
        if (budget := budget - layer.size) < 0:
            break
        choices[layer] = Choice(scheme.wider, f"{scheme} would save little for the error that it adds")
    return {layer: _with_float_inputs(layer, choice) or choice for layer, choice in choices.items()}


def _with_float_inputs(layer: Layer, choice: Choice) -> Choice | None:
    """Static scales suit any layer, but those that each call finds do not."""
    if not choice.scheme.quantizes_activations or any(statistics_of(x.value) for x in inputs_of(layer)):
        return None
    reason = drawback(layer)
    return Choice(Scheme.INT4 if choice.scheme.weight_bits == 4 else Scheme.INT8, reason) if reason else None


def _by_itself(layer: Layer, scheme: Scheme, total: int) -> Choice:
    if layer.size < min(_FEW_WEIGHTS, _MINOR * total) and not scheme.quantizes_activations:
        return Choice(Scheme.FLOAT, "it has too few weights to matter")
    if _is_fourier_basis(layer) or _is_filter_bank(layer):
        return Choice(Scheme.FLOAT, "it computes a spectrum, whose faint parts would drown in the error")
    choice = Choice(scheme)
    if scheme.weight_bits == 4 and layer.shape[1] < _SHORT_ROW:
        choice = Choice(scheme.wider, "its rows are too short for 4 bits to save much")
    while choice.scheme.weight_bits and _harm(layer, choice.scheme).lost > 0.5:
        reason = f"beside its outliers, {choice.scheme} would round most of its weights to zero"
        choice = Choice(choice.scheme.wider, reason)
    return choice


def _is_fourier_basis(layer: Layer) -> bool:
    """Whether its rows are waves of different frequencies, under any window."""
    rows, depth = layer.shape
    if layer.readers[0].activation is None or depth < _SHORTEST_WAVE:
        return False
    powers = np.abs(np.fft.rfft(layer.matrix()[:: -(-rows // _SAMPLED_ROWS)].astype(np.float64))) ** 2
    are_narrow = np.sort(powers)[:, -_LOBE:].sum() > _IN_LOBE * powers.sum()
    return bool(are_narrow) and np.unique(powers.argmax(1)).size > 2 * _LOBE


def _is_filter_bank(layer: Layer) -> bool:
    """Mostly zeros and never negative, as trained weights are not."""
    if layer.kind != Kind.LINEAR or layer.weights.min() < 0:
        return False
    return bool(2 * np.count_nonzero(layer.weights) < layer.size)


def _cost(layer: Layer, scheme: Scheme) -> float:
    is_in_scores = all(_reaches_scores(reader.op) for reader in layer.readers)
    return _harm(layer, scheme).noise * (_SCORES if is_in_scores else 1)


def _harm(layer: Layer, scheme: Scheme) -> _Harm:
    coding = coding_of(layer, scheme)
    (rows, depth), group = layer.shape, coding.group
    sample = layer.matrix()[:: -(-rows // _SAMPLED_ROWS), : depth - depth % group].astype(np.float64)
    steps, _ = coding.covering_scales(sample.reshape(-1, group).T)
    sizes, steps = np.abs(sample), steps.repeat(group).reshape(sample.shape)
    # Weights that were pruned, or that have decayed to nothing, are no loss.
    is_alive = sizes > steps / 1024
    if not is_alive.any():
        return _Harm(0, 0)
    typical = sizes.mean(1, keepdims=True)
    noise = np.mean((steps / np.where(typical > 0, typical, 1)) ** 2)
    return _Harm(float(noise), float(np.mean((sizes < steps / 2)[is_alive])))


def _reaches_scores(product: ir.Operation) -> bool:
    """Whether its result goes through just one more product, of two activations, and then to a softmax."""
    pending, seen = deque([(product, False)]), {product}
    while pending and len(seen) < _SEARCHED_OPS:
        op, is_past_product = pending.popleft()
        for user in (user for result in op.results for user in users(result) if user not in seen):
            seen.add(user)
            loops = Structured.of(user)
            if loops and is_past_product and any(inner.name == "math.exp" for inner in loops.body_ops):
                return True
            if not (loops and loops.reduced and loops.first_output > 1):
                pending.append((user, is_past_product))
            elif not is_past_product and _is_batched(loops):
                pending.append((user, True))
    return False


def _is_batched(product: Structured) -> bool:
    """Whether both factors have a loop of the result, as the heads of attention do."""
    first, second = product.loop_numbers[:2]
    return any(loop in second and loop not in (None, *product.reduced) for loop in first)
