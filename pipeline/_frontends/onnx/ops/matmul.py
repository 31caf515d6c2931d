"""Matrix products."""

import math
import string

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.activations import activate
from pipeline._frontends.onnx.stock import stock
from pipeline._tensor_ops.arithmetic import add, cast, scaled, widened
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.loops import contract
from pipeline._tensor_ops.movement import broadcast, move_axis, reshape
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor, broadcast_shapes
from pipeline_errors import CompileError, ModelError


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """numpy's. All the rows that meet one matrix join one product, so weights are never broadcast."""
    if (
        min(a.rank, b.rank) == 0
        or a.dtype != b.dtype
        or not are_alike(a.shape[-1:], [b.shape[-min(b.rank, 2)]])
    ):
        raise ModelError(
            f"{a.dtype.name}{list(a.shape)} and {b.dtype.name}{list(b.shape)} cannot be multiplied"
        )
    depth, rows, columns = a.shape[-1], a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if math.prod(b.shape[:-2]) == 1:
        a, b = reshape(a, (math.prod(a.shape[:-1]), depth)), reshape(b, (depth, math.prod(columns)))
    else:
        a = reshape(
            broadcast(a, (*batch, math.prod(rows), depth)), (math.prod(batch), math.prod(rows), depth)
        )
        b = reshape(broadcast(b, (*batch, depth, *columns)), (math.prod(batch), depth, *columns))
    shape = (*a.shape[:-1], b.shape[-1])
    if is_floating(a.dtype) and not a.is_ranged and not b.is_ranged:
        product = stock("MatMul", [a, b], shape)
    else:
        # torch-mlir would accumulate in 64 bits.
        *outer, row, column, inner = range(a.rank + 1)
        factors = [(widened(a), [*outer, row, inner]), (widened(b), [*outer, inner, column])]
        product = cast(contract(factors, (*shape, depth), a.rank), a.dtype)
    return reshape(product, (*batch, *rows, *columns))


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
    operands = [widened(each) for each in node.tensors()]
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
            (reshape(operand, [sizes[each] for each in kept]), [loops.index(each) for each in kept])
        )
    return cast(contract(accesses, [sizes[each] for each in loops], len(result)), node[0].dtype)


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
