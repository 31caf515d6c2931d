"""The activations that recurrent layers and ONNX Runtime's fused ops name in an attribute."""

from collections.abc import Callable

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.elementwise import softplus
from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.formulas import absolute
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError


def sigmoid(x: Scalar) -> Scalar:
    return x.like(1) / ((-x).apply("math.exp") + 1)


def _elu(x: Scalar, alpha: float) -> Scalar:
    return (x.apply("math.expm1") * alpha).where(x.compare("lt", 0), x)


# Each with the defaults of its parameters. None must be given.
_ACTIVATIONS: dict[str, tuple[Callable[..., Scalar], tuple[float | None, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "clip": (Scalar.clamp, (None, None)),
    "elu": (_elu, (1,)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1), (0.2, 0.5)),
    "hardswish": (lambda x: x * (x / 6 + 0.5).clamp(0, 1), ()),
    "leakyrelu": (lambda x, alpha: (x * alpha).where(x.compare("lt", 0), x), (0.01,)),
    "relu": (lambda x: x.binary("max", 0), ()),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).apply("math.tanh") * alpha, (None, None)),
    "selu": (lambda x, alpha, gamma: _elu(x, alpha) * gamma, (None, None)),
    "sigmoid": (sigmoid, ()),
    "softplus": (softplus, ()),
    "softsign": (lambda x: x / (absolute(x) + 1), ()),
    "tanh": (lambda x: x.apply("math.tanh"), ()),
    "thresholdedrelu": (lambda x, alpha: x.where(x.compare("gt", alpha), 0), (1,)),
}


def parameter_count(name: str) -> int:
    if name.lower() not in _ACTIVATIONS:
        raise CompileError(f"the activation '{name}' is not supported")
    return len(_ACTIVATIONS[name.lower()][1])


def activate(name: str, x: Tensor, *given: float | None) -> Tensor:
    padded = [*given, None, None][: parameter_count(name)]
    body, defaults = _ACTIVATIONS[name.lower()]
    parameters = [default if each is None else each for each, default in zip(padded, defaults, strict=True)]
    if None in parameters:
        raise ModelError(f"the activation '{name}' lacks its parameters")
    return cast(elementwise(lambda each: body(each, *parameters), widened(x)), x.dtype)


def _celu(node: Node) -> Tensor:
    alpha = node.get("alpha", 1)
    return elementwise(
        lambda x: ((x / alpha).apply("math.expm1") * alpha).where(x.compare("lt", 0), x), node[0]
    )


# The standard spells these with exp(x) - 1, which loses every digit near zero.
LOWERINGS: dict[str, Lowering] = {
    "Celu": _celu,
    "Elu": lambda node: activate("Elu", node[0], node.get("alpha")),
    "Selu": lambda node: activate("Selu", node[0], node.get("alpha", 1.6732632), node.get("gamma", 1.050701)),
}
