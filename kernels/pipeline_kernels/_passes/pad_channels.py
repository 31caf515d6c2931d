"""Makes each pixel or row of an input whole words of bytes, or a whole vector of floats.

An image of 3 channels is copied to one of 4, with the convolution's own padding around it, so a kernel loads
a pixel at once and tests for no edge. The fourth channel and its weights are zero. What computes the image
moves into that copy's dispatch.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.constants import make_constant
from pipeline_ir.editing import replacing
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.layout import round_up
from pipeline_ir.predicates import compare
from pipeline_ir.remembering import unchanging
from pipeline_ir.traversal import arguments_of
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.contraction import Contraction, stored_type
from pipeline_kernels._analysis.index import Point, substitute, variables
from pipeline_kernels._analysis.ops import Generic, affine_expr, apply_index
from pipeline_kernels._analysis.terms import Term, materialize, recompute
from pipeline_kernels._kernels.sizing import SMALL_PROBLEM
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.constants import constant_derived
from pipeline_kernels._passes.common.definition import entry_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops

# A word of bytes, or a vector of floats.
_RUN = 4
# With fewer, the copy would cost about what it saves.
_LEAST_COLUMNS = 8


@entry_pass(
    needs="Contractions, and constants folded",
    leaves="Such a contraction reads a copy of its input whose role is `padded channels`",
    is_optional=True,
)
def pad_channels(entry: ir.Operation, options: KernelOptions) -> None:
    """On a GPU, pad the channels of an image, or of any int8 input, to a multiple of four."""
    with unchanging():
        axes = (
            (contraction, _axis_to_pad(contraction, options)) for contraction in Contraction.all_in(entry)
        )
        if not (unaligned := [(contraction, axis) for contraction, axis in axes if axis is not None]):
            return
        # Linears that share their input go on sharing it.
        padded_input = functools.cache(
            functools.partial(_padded_input, copy_of=functools.cache(_padded_copy))
        )
        constants = constant_derived(entry)
        for contraction, axis in unaligned:
            # Weights that a kernel has to decode stay as they are packed.
            if contraction.right in constants and stored_type(contraction.right) == type_of(
                contraction.right
            ):
                with replacing(contraction.op) as replace:
                    left = padded_input(contraction.left, axis)
                    right = _padded_weights(contraction.right, _channels(contraction.left, axis))
                    replace(Contraction.create(left, right, halves=contraction.halves).result)
        erase_dead_ops(entry)


def _axis_to_pad(contraction: Contraction, options: KernelOptions) -> int | None:
    """A zero costs floats a product, so it pays only for an image whose edge tests would spill."""
    sizes, target = contraction.sizes, options.target
    is_large = sizes.rows > target.vector_rows and sizes.columns >= _LEAST_COLUMNS
    if not (is_large and sizes.batch == 1 and math.prod(sizes) >= SMALL_PROBLEM) or contraction.scale:
        return None
    if contraction.is_int8:
        return _channel_axis(contraction.left) if target.has_fast_dot else None
    is_tight = target.has_few_registers and not target.simd_lanes
    if contraction.product_type != "f32" or sizes.groups == 1 or not is_tight or options.rounds_to_f16:
        return None
    axis = _channel_axis(contraction.left)
    return axis if axis is not None and _channels(contraction.left, axis) == _RUN - 1 else None


def _channels(left: ir.Value, axis: int) -> int:
    return shape_of(left.owner.operands[0])[axis]


def _channel_axis(left: ir.Value) -> int | None:
    """The axis of an operand's source that its steps run along first, if that does not fill whole words."""
    generic, loops = Generic(left.owner.operation), variables("left", shape_of(left))
    if generic.first_output != 1 or any(op.name == "linalg.index" for op in generic.body_ops):
        return None
    point, step = generic.point_of(0, loops), loops[-1]
    for axis, size in enumerate(shape_of(generic.operands[0])):
        if size > 1 and size % _RUN and (step.high + 1) % size == 0 and point[axis] == step % size:
            pixel = substitute(point, {step: step // size * size})
            return axis if all(pixel[n] == point[n] for n in range(len(point)) if n != axis) else None
    return None


def _padded_copy(source: ir.Value, axis: int) -> ir.Value:
    sizes = shape_of(source)
    shape = (*sizes[:axis], round_up(sizes[axis], _RUN), *sizes[axis + 1 :])
    space = variables("padded", shape)
    point = tuple(index % size for index, size in zip(space, sizes, strict=True))

    def or_zero(x: ir.Value) -> ir.Value:
        is_given = compare("ult", apply_index(space[axis], space), build.index(sizes[axis]))
        return build.apply("arith.select", is_given, x, build.scalar(0, x.type))

    copy = materialize([Term(source, point, is_pinned=True)], space, shape, type_of(source), or_zero)
    ROLE.set(copy.owner.operation, Role.PADDED_CHANNELS)
    return copy


def _padded_input(left: ir.Value, axis: int, copy_of: Callable[[ir.Value, int], ir.Value]) -> ir.Value:
    generic = Generic(left.owner.operation)
    copy = copy_of(generic.operands[0], axis)
    channels, padded = shape_of(generic.operands[0])[axis], shape_of(copy)[axis]
    *outer, depth = shape_of(left)
    *others, step = space = variables("left", shape := (*outer, depth // channels * padded))
    loops: Point = (*others, step // padded * channels)
    point = list(generic.point_of(0, loops))
    point[axis] = step % padded

    def body(code: ir.Value, _: ir.Value) -> ir.Value:
        read = Term(arguments_of(generic.op)[0], loops).element
        assert read is not None
        return recompute([Term(generic.yields[0], loops)], space, {read: code})[0]

    exprs = [affine_expr(index, space) for index in point]
    return build.generic([copy], [build.empty(shape, type_of(left))], [exprs, range(len(shape))], body)[0]


def _padded_weights(right: ir.Value, channels: int) -> ir.Value:
    batches, columns, groups, _ = shape_of(right)
    pixels = np.asarray(Evaluator().get(right)).reshape(batches, columns, -1, channels)
    codes = np.pad(pixels, [(0, 0)] * 3 + [(0, -channels % _RUN)]).reshape(batches, columns, -1)
    shape = (batches, columns, groups, codes.shape[2] // groups)
    batch, column, group, step = space = variables("right", shape)
    return materialize(
        [Term(make_constant(codes), (batch, column, group * shape[3] + step))], space, shape, type_of(right)
    )
