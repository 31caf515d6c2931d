"""Softmax, the norms and the variance."""

import math

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops import norms
from pipeline._tensor_ops.arithmetic import divide, multiply, subtract, widened
from pipeline._tensor_ops.reductions import mean, reduction
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.sizes import maximum


def _layer_norm(call: Call) -> norms.Normalized:
    axis = -len(call["normalized_shape"])
    return norms.layer_norm(call[0], call["weight"], call["bias"], axis, call["eps"])


def _variance(call: Call) -> Tensor | list[Tensor]:
    x, correction = widened(call[0]), call.get("correction", 1)
    axes = call["dim"] or range(x.rank)
    deviations = subtract(x, centre := mean(x, axes))
    count = math.prod(x.shape[axis] for axis in axes)
    freedom = maximum(count - int(correction), 0) if correction % 1 == 0 else max(int(count) - correction, 0)
    variance = divide(reduction("add", multiply(deviations, deviations), axes), freedom)
    return [variance, centre] if call.name == "var_mean" else variance


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("var", "var_mean"), _variance),
    "_softmax": lambda call: norms.softmax(call[0], call["dim"]),
    "native_layer_norm": _layer_norm,
}
