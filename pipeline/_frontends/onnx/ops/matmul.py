"""Matrix products."""

import string

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.activations import activate
from pipeline._tensor_ops.arithmetic import add, cast, scaled, widened
from pipeline._tensor_ops.loops import contract
from pipeline._tensor_ops.movement import move_axis, reshape
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor, broadcast_shapes
from pipeline_errors import CompileError


def gemm_operands(node: Node, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    def arranged(x: Tensor, side: str) -> Tensor:
        x = move_axis(x, 0, -2) if node.get(f"transBatch{side}") else x
        return move_axis(x, -1, -2) if node.get(f"trans{side}") and x.rank > 1 else x

    return arranged(a, "A"), arranged(b, "B")


def _gemm(node: Node) -> Tensor:
    bias, alpha, beta = node.optional(2), node.get("alpha", 1), node.get("beta", 1)
    if not is_floating(node[0].dtype) and (alpha % 1 or beta % 1):
        raise CompileError(
            "of integers, only a whole 'alpha' and 'beta' are supported: cast to a float first"
        )
    product = scaled(matmul(*gemm_operands(node, node[0], node[1])), alpha)
    return add(product, scaled(bias, beta)) if bias and beta else product


def _fused_gemm(node: Node) -> Tensor:
    name = node.require("activation")
    second = node.get("activation_gamma" if name == "Selu" else "activation_beta")
    return activate(name, _gemm(node), node.get("activation_alpha"), second)


def _einsum(node: Node) -> Tensor:
    operands = [widened(tensor) for tensor in node.tensors()]
    terms, result = _subscripts(node.require("equation"), operands)
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            (sizes[letter],) = broadcast_shapes((sizes.get(letter, 1),), (size,))
    loops = [*result, *(letter for letter in sizes if letter not in result)]
    accesses = []
    for term, operand in zip(terms, operands, strict=True):
        kept = [letter for letter, size in zip(term, operand.shape, strict=True) if size == sizes[letter]]
        accesses.append(
            (reshape(operand, [sizes[letter] for letter in kept]), [loops.index(letter) for letter in kept])
        )
    return cast(contract(accesses, [sizes[letter] for letter in loops], len(result)), node[0].dtype)


def _subscripts(equation: str, operands: list[Tensor]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with digits for the axes of an ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    spans = [
        operand.rank - len(term.replace("...", "")) for term, operand in zip(terms, operands, strict=True)
    ]
    batch = string.digits[: max(spans)]
    if not arrow:
        right = "..." + "".join(
            sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        )
    terms = [term.replace("...", batch[len(batch) - span :]) for term, span in zip(terms, spans, strict=True)]
    return terms, right.replace("...", batch)


LOWERINGS: dict[str, Lowering] = {
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": lambda node: matmul(node[0], node[1]),
    "com.microsoft.FusedGemm": _fused_gemm,
    "com.microsoft.FusedMatMul": _gemm,
    "com.microsoft.TransposeMatMul": _gemm,
}
