"""Joining tensors along an axis, and taking them apart."""

import numpy as np

from pipeline._frontends.litert.node import Lowering, Node, Port
from pipeline._frontends.litert.ops.operands import of_shape, positive
from pipeline._frontends.litert.ops.shapes import with_axis
from pipeline._tensor_ops.arithmetic import cast, compare
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.computed import elements_of, size_from
from pipeline._tensor_ops.conditions import require_zero
from pipeline._tensor_ops.gather import unstack
from pipeline._tensor_ops.kv_cache import appended
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import concat, reshape, split
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import ModelError
from pipeline_ir.sizes import maximum, most


def scale_and_zero(port: Port | None) -> tuple[np.float32, int]:
    """What a kernel that knows of one scale alone reads: zeros, where there is none or there are several."""
    if port is None or port.quantization is None or port.quantization.scale.size != 1:
        return np.float32(0), 0
    return np.float32(port.quantization.scale.item()), int(port.quantization.zero.item())


def check_same_scales(node: Node, *positions: int) -> None:
    for position in positions if node.is_quantized else ():
        if scale_and_zero(node.inputs[position]) != scale_and_zero(node.outputs[0]):
            raise ModelError(
                f"its input '{node.input_name(position)}' must have its result's scale and zero point"
            )


def _concatenation(node: Node) -> Tensor:
    if node.option("fusedActivationFunction"):
        raise ModelError("it cannot have a fused activation")
    parts, axis = [reshape(x, x.shape or [1]) for x in (node[0], *node.tensors(1))], node.option("axis")
    if node.dtype == np.int8:
        check_same_scales(node, *range(len(parts)))
    elif node.dtype == np.uint8:
        parts = [_rescaled(x, port, node.outputs[0]) for x, port in zip(parts, node.inputs, strict=True)]
    return appended(parts[0], parts[1], axis) if len(parts) == 2 else concat(parts, axis)


def _rescaled(x: Tensor, source: Port | None, target: Port) -> Tensor:
    """Only a concatenation of uint8 does this, and in f32."""
    (scale, zero), (new_scale, new_zero) = scale_and_zero(source), scale_and_zero(target)
    if (scale, zero) == (new_scale, new_zero):
        return x
    if not new_scale:
        raise ModelError("its result has no scale")
    ratio = scale * (1 / new_scale)

    def code(old: Scalar) -> Scalar:
        steps = (old.to(np.float32) * float(ratio) + float(np.float32(-zero) * ratio)).apply("math.round")
        return (steps + new_zero).clamp(0, 255).to(np.uint8)

    return elementwise(code, x)


def _pack(node: Node) -> Tensor:
    check_same_scales(node, *range(len(node.inputs)))
    parts = [with_axis(x, node.option("axis")) for x in (node[0], *node.tensors(1))]
    return concat(parts, node.option("axis"))


def _unpack(node: Node) -> list[Tensor]:
    axis, count = node[0].axis(node.option("axis")), len(node.outputs)
    return [unstack(part, axis)[0] for part in split(node[0], [1] * count, axis)]


def _split(node: Node) -> list[Tensor]:
    x, count = node[1], positive(node, "numSplits")
    axis = x.axis(node.number(0))
    require_zero(x.shape[axis] % count, f"a size of {x.shape[axis]} cannot be split evenly into {count}")
    return split(x, [x.shape[axis] // count] * len(node.outputs), axis)


def _split_v(node: Node) -> list[Tensor]:
    """A size of -1 is what the others leave."""
    x, counts = node[0], cast(of_shape(node, 1, (len(node.outputs),)), np.int64)
    axis = x.axis(node.number(2))
    size = x.shape[axis]
    if node[1].known is not None:
        given = node.sizes(1)
        return split(x, [size - sum(given) - 1 if part == -1 else part for part in given], axis)
    total = reduction("add", counts, [0])
    counts = elementwise(
        lambda own, total: own.where(own.compare("ne", -1), -total + (size - 1)), counts, total
    )
    *leading, last = elements_of(counts)
    parts = [size_from(count, f"{node.name}.{n}", most=most(size)) for n, count in enumerate(leading)]
    require(
        compare("eq", last, size - sum(parts)), f"the sizes in '{node.input_name(1)}' do not add up to {size}"
    )
    return split(x, [*parts, maximum(size - sum(parts), 0)], axis)


MOVES: dict[str, Lowering] = {
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "UNPACK": _unpack,
}
