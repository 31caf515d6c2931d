"""Softmax and the norms."""

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops import norms


def _layer_norm(call: Call) -> norms.Normalized:
    axis = -len(call["normalized_shape"])
    return norms.layer_norm(call[0], call["weight"], call["bias"], axis, call["eps"])


LOWERINGS: dict[str, Lowering] = {
    "_softmax": lambda call: norms.softmax(call[0], call["dim"]),
    "native_layer_norm": _layer_norm,
}
