"""Rounds the input of a linear to int8, so that its products with integer weights run in integers.

Each *block* of 32 inputs of a row has a scale of its own. Where the model has such codes, it takes those.
"""

import math

from torch_mlir import ir

from pipeline_ir import tensors
from pipeline_ir.attributes import INT8, INT8_IF_FASTER
from pipeline_ir.blocks import BLOCK, quantize_blocks
from pipeline_ir.editing import replacing
from pipeline_ir.remembering import unchanging
from pipeline_ir.traversal import functions_by_name
from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.blocks import LEAST_GROUP
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.gathers import Gather, gather
from pipeline_kernels._analysis.index import ZERO, Index, variables
from pipeline_kernels._analysis.terms import Term, materialize
from pipeline_kernels._kernels.linear.defaults import is_faster_in_int8
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.attention import outside_attention
from pipeline_kernels._passes.common.definition import entry_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops
from pipeline_kernels._passes.common.factored_weights import FactoredWeights, in_groups
from pipeline_kernels._targets import Target


@entry_pass(
    needs="Contractions",
    leaves="Such a contraction multiplies bytes, and takes the scales of both sides as operands",
    is_optional=True,
)
def quantize_activations(entry: ir.Operation, options: KernelOptions) -> None:
    """Where the precision or the model allows, round a quantized linear's input to int8 in blocks."""
    if_faster = INT8_IF_FASTER.is_on(entry.parent)

    def is_wanted(contraction: Contraction) -> bool:
        is_asked = options.precision == "int8" or INT8.is_on(contraction.op)
        is_asked = is_asked or _given_blocks(contraction.left) is not None
        return is_asked or (if_faster and is_faster_in_int8(contraction, options))

    with unchanging():
        for contraction in filter(None, map(Contraction.of, outside_attention(entry))):
            weights = FactoredWeights.of(contraction) if is_wanted(contraction) else None
            if weights and weights.has_integer_levels and weights.run % LEAST_GROUP == 0:
                with replacing(contraction.op) as replace:
                    replace(_in_bytes(contraction, weights, options.target))
        erase_dead_ops(entry)


def has_int8_activations(module: ir.Module) -> bool:
    """Whether this pass has rounded anything."""
    functions = functions_by_name(module).values()
    return any(x.factors.input_scale for function in functions for x in Contraction.all_in(function))


def _in_bytes(contraction: Contraction, weights: FactoredWeights, target: Target) -> ir.Value:
    batches, rows, _, _, depth = contraction.sizes
    block, run = math.gcd(depth, BLOCK), math.gcd(weights.run, BLOCK)
    codes, scales = _quantized_rows(contraction.left, block)
    batch, row = variables("block", (batches, rows))
    group = variables("group", [depth // run])[0]
    scale = Term(scales, (batch, row, group * run // block), is_pinned=True)
    input_scale = materialize([scale], (batch, row, group), (batches, rows, depth // run), "f32")
    right, factors = weights.operands(run, in_bytes=True, lifted=target.has_fast_dot)
    return Contraction.create(in_groups(codes, run), right, factors._replace(input_scale=input_scale)).result


def _quantized_rows(left: ir.Value, block: int) -> tuple[ir.Value, ir.Value]:
    """Rows that are gathered, as for experts, are quantized before that, and so only once."""
    batches, rows, _, depth = shape_of(left)
    batch, row, step = point = variables("input", (batches, rows, depth))
    element = Term(left, (batch, row, ZERO, step)).element
    found = Gather.of(element.value) if element and element.point == point else None
    if found and shape_of(found.index) == (batches, rows) and shape_of(found.table)[1] == depth:
        parts = _quantized_rows(tensors.reshape(found.table, (1, shape_of(found.table)[0], 1, depth)), block)
        codes, scales = (gather(tensors.reshape(x, shape_of(x)[1:]), found.index) for x in parts)
        return codes, scales
    shape = (batches, rows, depth // block, block)
    batch, row, number, within = space = variables("block", shape)
    inputs = Term(left, (batch, row, ZERO, number * block + within))
    if given := _given_blocks(left):
        return materialize(given[:1], space, shape, "i8"), materialize(given[1:], space[:3], shape[:3], "f32")
    source = next(iter(inputs.match("arith.extf")), inputs).element
    if source is None or not _has_blocks(source, within, size_of(left)):
        return quantize_blocks(materialize([inputs], space, shape, "f32"))
    # In the order in which it is computed, so that its own dispatch can do this.
    *outer, last = shape_of(source.value)
    codes, scales = quantize_blocks(tensors.reshape(source.value, (*outer, last // block, block)))
    at = (*source.point[:-1], source.point[-1] // block)
    return (
        materialize([Term(codes, (*at, within), is_pinned=True)], space, shape, "i8"),
        materialize([Term(scales, at, is_pinned=True)], space[:3], shape[:3], "f32"),
    )


def _given_blocks(left: ir.Value) -> list[Term] | None:
    """The codes and the scales of an input that is `codes * scales` in blocks."""
    batches, rows, groups, depth = shape_of(left)
    if groups > 1 or depth % BLOCK:
        return None
    batch, row, number, within = variables("block", (batches, rows, depth // BLOCK, BLOCK))
    factors = Term(left, (batch, row, ZERO, number * BLOCK + within)).match("arith.mulf")
    terms = [*factors[0].match("arith.sitofp"), factors[1]] if factors else []
    if [term.type for term in terms] != ["i8", "f32"] or not terms[1].depends_on(number):
        return None
    given = [Term(term.element.value, term.element.point, is_pinned=True) for term in terms if term.element]
    return given if len(given) == 2 and not given[1].depends_on(within) else None


def _has_blocks(source: Term, within: Index, most: int) -> bool:
    """Whether each block is an aligned run along the last axis of a tensor of at most so many elements."""
    block, (*outer, last) = within.high + 1, source.point or (ZERO,)
    is_aligned = last % block == within and not within.depends_on(*outer, last // block)
    return is_aligned and shape_of(source.value)[-1] % block == 0 and size_of(source.value) <= most
