"""Sampling at positions that come at run time. torch-mlir has only linear sampling with zero padding."""

import functools
import itertools

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.formulas import absolute
from pipeline._tensor_ops.gather import take_known
from pipeline._tensor_ops.loops import generic
from pipeline._tensor_ops.scalar import Scalar, is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError


def _taps(node: Node, coordinate: Scalar, size: int) -> list[tuple[Scalar, Scalar]]:
    """The pixels along one axis that a coordinate from -1 to 1 reads, with their weights."""
    margin, padding = (
        0 if node.get("align_corners") else 0.5,
        node.choice("padding_mode", "zeros", "border", "reflection"),
    )
    extent = size - 1 + 2 * margin
    at = (coordinate + 1) * (extent / 2) - margin
    if padding == "reflection" and extent:
        folded = absolute(at + margin).binary("rem", 2 * extent)
        at = folded.binary("min", -folded + 2 * extent) - margin
    if padding != "zeros":
        at = at.clamp(0, size - 1)
    if node.choice("mode", "linear", "bilinear", "nearest") == "nearest":
        taps = [(at.apply("math.roundeven"), at.like(1))]
    else:
        below = at.apply("math.floor")
        taps = [(below, below + 1 - at), (below + 1, at - below)]
    inside = [pixel.compare("ge", 0) & pixel.compare("lt", size) for pixel, _ in taps]
    return [
        (pixel.where(ok, 0).to(np.int32).to_index(), weight.where(ok, 0))
        for (pixel, weight), ok in zip(taps, inside, strict=True)
    ]


def _grid_sample(node: Node) -> Tensor:
    if not is_floating((x := widened(node[0])).dtype):
        raise CompileError(f"sampling {x.dtype.name} is not supported: cast it to a float first")
    grid = cast(node[1], x.dtype)

    def body(*coordinates: Scalar) -> Scalar:
        axes = [_taps(node, *each) for each in zip(coordinates[::-1], x.shape[2:], strict=True)]
        terms = []
        for corner in itertools.product(*axes):
            pixels, weights = zip(*corner, strict=True)
            element = x.at(Scalar.loop_index(0), Scalar.loop_index(1), *pixels)
            weight = functools.reduce(Scalar.__mul__, weights)
            # The pixel that stands in for the padding may be infinite.
            terms.append((element * weight).where(weight.compare("ne", 0), 0))
        return functools.reduce(Scalar.__add__, terms)

    columns = [take_known(grid, np.array(each), grid.rank - 1) for each in range(x.rank - 2)]
    accesses = [(column, [0, *range(2, x.rank)]) for column in columns]
    return cast(generic(body, accesses, node.shape, x.dtype), node[0].dtype)


LOWERINGS: dict[str, Lowering] = {"GridSample": _grid_sample}
