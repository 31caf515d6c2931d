"""Activations: as ops, and as recurrent layers and ONNX Runtime's fused ops name them in an attribute."""

from collections.abc import Callable

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.elementwise import float_function
from pipeline._tensor_ops.arithmetic import add, maximum
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute, gelu, log_add_exp, sigmoid, tanh_gelu
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError


def _leaky_relu(x: Scalar, slope: Scalar | float) -> Scalar:
    return (x * slope).where(x.compare("lt", 0), x)


def _elu(x: Scalar, alpha: float) -> Scalar:
    """The standard spells it with exp(x) - 1, which loses every digit near zero."""
    return (x.apply("math.expm1") * alpha).where(x.compare("lt", 0), x)


# Each with the defaults of its parameters. A default of None means that the node must give it.
_ACTIVATIONS: dict[str, tuple[Callable[..., Scalar], tuple[float | None, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "clip": (Scalar.clamp, (None, None)),
    "elu": (_elu, (1,)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1), (0.2, 0.5)),
    "hardswish": (lambda x: x * (x / 6 + 0.5).clamp(0, 1), ()),
    "leakyrelu": (_leaky_relu, (0.01,)),
    "relu": (lambda x: x.binary("max", 0), ()),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).apply("math.tanh") * alpha, (None, None)),
    "selu": (lambda x, alpha, gamma: _elu(x, alpha) * gamma, (None, None)),
    "sigmoid": (sigmoid, ()),
    "softplus": (lambda x: log_add_exp(x, x.like(0)), ()),
    "softsign": (lambda x: x / (absolute(x) + 1), ()),
    "tanh": (lambda x: x.apply("math.tanh"), ()),
    "thresholdedrelu": (lambda x, alpha: x.where(x.compare("gt", alpha), 0), (1,)),
}


def parameter_count(name: str) -> int:
    if name.lower() not in _ACTIVATIONS:
        raise CompileError(f"the activation '{name}' is not supported")
    return len(_ACTIVATIONS[name.lower()][1])


def activate(name: str, x: Tensor, *given: float | None) -> Tensor:
    values = [*given, None, None][: parameter_count(name)]
    body, defaults = _ACTIVATIONS[name.lower()]
    parameters = [
        default if value is None else value for value, default in zip(values, defaults, strict=True)
    ]
    if None in parameters:
        raise ModelError(f"the activation '{name}' lacks its parameters")
    return float_function(lambda element: body(element, *parameters), x)


def _celu(node: Node) -> Tensor:
    alpha = node.get("alpha", 1)
    return float_function(
        lambda x: ((x / alpha).apply("math.expm1") * alpha).where(x.compare("lt", 0), x), node[0]
    )


def _gelu(node: Node) -> Tensor:
    is_approximate = node.op_type == "FastGelu" or node.choice("approximate", "none", "tanh") == "tanh"
    x = add(node[0], node[1] if node.op_type == "BiasGelu" else node.optional(1))
    return float_function(tanh_gelu if is_approximate else gelu, x)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(
        ("Elu", "LeakyRelu", "Sigmoid", "Softplus"),
        lambda node: activate(node.op_type, node[0], node.get("alpha")),
    ),
    **dict.fromkeys(
        ("Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", "com.microsoft.Gelu"), _gelu
    ),
    "Celu": _celu,
    "PRelu": lambda node: elementwise(_leaky_relu, node[0], node[1]),
    "Relu": lambda node: maximum(node[0], 0),
    "Selu": lambda node: activate("Selu", node[0], node.get("alpha", 1.6732632), node.get("gamma", 1.050701)),
    "com.microsoft.QuickGelu": lambda node: float_function(
        lambda x: x * sigmoid(x * node.get("alpha", 1.702)), node[0]
    ),
}
