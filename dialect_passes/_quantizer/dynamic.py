"""Dynamic int8 activations: each call finds their scales. No quant type holds those, so this is arithmetic.

A linear's input is rounded in blocks, so that an outlier blurs only its own. Any other input gets a scale
and a zero point for each *slice*: a token, a pixel under a 1x1 convolution, or an image under a window.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from torch_mlir import ir

from dialect_passes._quantizer.layers import Layer, Reader
from dialect_passes._quantizer.storing import erase_unused, takes_f32
from pipeline_ir import build, tensors
from pipeline_ir.affine import loops_in
from pipeline_ir.blocks import BLOCK, LEAST_SIZE, quantize_blocks
from pipeline_ir.control import function_of
from pipeline_ir.editing import before
from pipeline_ir.equivalence import are_same
from pipeline_ir.ranges import symbols_in
from pipeline_ir.sizes.dynamic import sizes_of
from pipeline_ir.structured import Structured
from pipeline_ir.values import shape_of, type_of

_LEAST, _MOST = -128, 127
# A product of bytes gains nothing on fewer channels, as an image or a depthwise convolution has.
_FEW_CHANNELS = 8


def obstacle(reader: Reader) -> str:
    """Why its input cannot be rounded, if there is a reason."""
    if reader.activation is None:
        return "it has no input to round"
    op = Structured(reader.op)
    if reader.is_picked:
        return "its weights are picked at run time"
    if type_of(op.operands[reader.activation]) == "f64":
        return "its input is in f64"
    if not op.factors or (reader.tap_loops and symbols_in(function_of(reader.op))):
        return "the padding of a range of sizes could reach its input's scale"
    return ""


def drawback(layer: Layer) -> str:
    """Why the inputs of a layer that has some are better left in floats, if there is a reason."""
    readers = [reader for reader in layer.readers if reader.activation is not None]
    if any(reader.tap_loops and reader.channels < _FEW_CHANNELS for reader in readers):
        return "it has too few input channels to gain from int8 activations"
    return next(filter(None, map(obstacle, readers)), "")


def is_in_blocks(reader: Reader) -> bool:
    """Whether its input is rounded so. The sum is then scaled as it goes, so weights may have groups too."""
    if obstacle(reader) or len(reader.depth_loops) != 1:
        return False
    assert reader.activation is not None
    op, (loop,) = Structured(reader.op), reader.depth_loops
    indexing = op.loop_numbers[reader.activation]
    is_whole = indexing[-1] == loop and None not in indexing and op.loop_sizes[loop] % BLOCK == 0
    # No kernel takes blocks for a single column.
    return is_whole and len(reader.row_axes) > len(reader.batch_loops)


def round_inputs(readers: Iterable[Reader]) -> None:
    """Readers of the same input, such as a query's and a key's, share its codes."""
    done: list[tuple[object, ir.Value, ir.Value]] = []
    old: list[ir.Value] = []
    for reader in (reader for reader in readers if not obstacle(reader)):
        assert reader.activation is not None
        op, value = reader.op, reader.op.operands[reader.activation]
        axes = None if is_in_blocks(reader) else _slice_axes(reader)
        key = op.block, value.type, axes
        earlier = (
            rounded
            for other_key, other, rounded in done[::-1][:8]
            if other_key == key and rounded.owner.is_before_in_block(op) and are_same(other, value)
        )
        with before(op):
            if (rounded := next(earlier, None)) is None:
                rounded = _in_blocks(value) if axes is None else _in_slices(value, axes)
                done.append((key, value, rounded))
            if (element := type_of(value)) != "f32" and not takes_f32(op, reader.activation):
                rounded = build.elementwise([rounded], element, partial(build.convert, element=element))
        op.operands[reader.activation] = rounded
        old.append(value)
    erase_unused(old)


def _slice_axes(reader: Reader) -> tuple[int, ...]:
    assert reader.activation is not None
    indices = Structured(reader.op).indices[reader.activation]
    return tuple(axis for axis, index in enumerate(indices) if loops_in(index) & set(reader.depth_loops))


def _in_blocks(value: ir.Value) -> ir.Value:
    *outer, depth = shape = sizes_of(value)
    codes, scales = quantize_blocks(tensors.reshape(value, (*outer, depth // BLOCK, BLOCK)))
    loops = range(len(shape) + 1)
    (blocks,) = build.generic(
        [codes, scales],
        [build.empty_like(codes, "f32")],
        [loops, loops[:-1], loops],
        lambda code, scale, _: build.apply("arith.mulf", build.convert(code, "f32"), scale),
    )
    return tensors.reshape(blocks, shape)


def _in_slices(value: ir.Value, axes: Sequence[int]) -> ir.Value:
    """The range includes zero, so padding stays exact. A NaN or an infinity ends up in the scale."""
    shape, loops = sizes_of(value), range(len(shape_of(value)))
    kept = [loop for loop in loops if loop not in axes]

    def number(x: float) -> ir.Value:
        return build.scalar(x, "f32")

    def widen(x: ir.Value, low: ir.Value, high: ir.Value) -> list[ir.Value]:
        x = build.convert(x, "f32")
        return [build.apply("arith.minimumf", low, x), build.apply("arith.maximumf", high, x)]

    def scale_of(low: ir.Value, high: ir.Value) -> ir.Value:
        # Their difference might overflow.
        low, high = (build.apply("arith.mulf", x, number(1 / (_MOST - _LEAST))) for x in (low, high))
        return build.apply("arith.maximumf", build.apply("arith.subf", high, low), number(LEAST_SIZE))

    def steps(x: ir.Value, scale: ir.Value) -> ir.Value:
        inverse = build.apply("arith.divf", number(1), scale)
        return build.apply("math.roundeven", build.apply("arith.mulf", build.convert(x, "f32"), inverse))

    def saturated(x: ir.Value) -> ir.Value:
        x = build.apply("arith.minnumf", build.apply("arith.maxnumf", x, number(_LEAST)), number(_MOST))
        return build.convert(x, "i8")

    def zero_of(low: ir.Value, scale: ir.Value) -> ir.Value:
        return saturated(build.apply("arith.subf", number(_LEAST), steps(low, scale)))

    def encode(x: ir.Value, scale: ir.Value, zero: ir.Value, _: ir.Value) -> ir.Value:
        return saturated(build.apply("arith.addf", steps(x, scale), build.convert(zero, "f32")))

    def decode(code: ir.Value, scale: ir.Value, zero: ir.Value, _: ir.Value) -> ir.Value:
        level = build.apply("arith.subf", build.convert(code, "f32"), build.convert(zero, "f32"))
        return build.apply("arith.mulf", level, scale)

    starts = [build.fill([shape[loop] for loop in kept], number(0)) for _ in range(2)]
    iterators = ["parallel" if loop in kept else "reduction" for loop in loops]
    low, high = build.generic([value], starts, [loops, kept, kept], widen, iterators)
    scales = build.elementwise([low, high], "f32", scale_of)
    zeros, maps = build.elementwise([low, scales], "i8", zero_of), [loops, kept, kept, loops]
    (codes,) = build.generic([value, scales, zeros], [build.empty(shape, "i8")], maps, encode)
    return build.generic([codes, scales, zeros], [build.empty(shape, "f32")], maps, decode)[0]
