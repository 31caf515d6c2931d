"""The format of weights that foreign IR computes by any other formula, such as `codes * scale - minimum`."""

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.dequantized import Dequantized
from pipeline_ir.dtypes import bit_width, is_float, type_name
from pipeline_ir.values import size_of
from pipeline_ir.weight_format import Field, PackedWeights, WeightFormat, planes_for
from pipeline_kernels._analysis.index import Index, Point
from pipeline_kernels._analysis.terms import Term, recompute
from pipeline_kernels._dispatch.weights import Table, evaluate_runs, may_take_planes


def recover(whole: Term, space: Point, shape: tuple[int, ...]) -> PackedWeights | None:
    """The largest constant holds the codes, the others are tables, and the formula itself is the decoder.

    `space` is `(b, n, k)`. None where that would take more memory than the constants do as they are.
    """
    leaves = sorted(_leaves(whole), key=lambda each: -size_of(each.value))
    if not leaves or any(each.name == "linalg.index" for each in whole.walk(into=lambda _: True)):
        return None
    if any(each.name != "arith.constant" or each.type in ("i1", "index") for each in leaves):
        return None
    tables = [table for each in leaves if (table := _table(each, space, shape))]
    if len(tables) < len(leaves) or tables[0].run > 1 or tables[0].values.shape != shape:
        return None
    codes, element = tables.pop(0).values, leaves[0].type

    def decode(code: ir.Value, *others: ir.Value) -> ir.Value:
        given = zip(leaves, (build.convert(code, element), *others), strict=True)
        return build.convert(recompute([whole], space, dict(given))[0], "f32")

    fields = tuple(Field(type_name(each.values.dtype), each.run) for each in tables)
    form = WeightFormat(element, fields, decode)
    if not is_float(element) and bit_width(element) >= 8 and may_take_planes(shape):
        low, high = int(codes.min()), int(codes.max())
        if (bits := max(high, ~low, 1).bit_length() + (low < 0)) <= 6:
            form = WeightFormat(f"i{bits}", fields, decode, planes_for(bits), signed=low < 0)
            codes = codes.astype("i1")
    return PackedWeights(form, form.pack(codes, *(each.values for each in tables)))


def is_shared(whole: Term) -> bool:
    """Whether more than this sum reads the weights, as a tied embedding does. A new format is a copy."""
    terms = [each for each in whole.walk(into=lambda _: True) if each.element and each.constant is None]
    sizes = [size_of(each.element.value) for each in terms if each.element]
    return any(size == max(sizes) and not each.is_sole_use for each, size in zip(terms, sizes, strict=True))


def has_scaled_scales(found: Dequantized[Term], step: Index) -> bool:
    """Whether several tables along a column make each scale. Their product would take more bits."""
    return sum(leaf.depends_on(step) for scale in found.scales for leaf in _leaves(scale)) > 1


def _leaves(term: Term) -> list[Term]:
    """The tensors' elements that a term is computed from."""
    terms = term.walk(into=lambda _: True)
    return [each.element for each in terms if each.element and each.is_leaf and each.constant is None]


def _table(leaf: Term, space: Point, shape: tuple[int, ...]) -> Table | None:
    table = evaluate_runs(leaf, space, shape)
    return table if table and table.values.size <= size_of(leaf.value) else None
