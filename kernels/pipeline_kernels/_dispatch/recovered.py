"""The format of weights that foreign IR computes by any other formula, such as `codes * scale - minimum`."""

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.dtypes import bit_width, is_float, type_name
from pipeline_ir.values import size_of
from pipeline_ir.weight_format import Field, PackedWeights, WeightFormat, planes_for
from pipeline_kernels._analysis.index import Point
from pipeline_kernels._analysis.terms import Term, recompute
from pipeline_kernels._dispatch.weights import Table, evaluate_runs, is_shared, may_take_planes


def recover(whole: Term, space: Point, shape: tuple[int, ...]) -> PackedWeights | None:
    """The largest constant holds the codes, the others are tables, and the formula itself is the decoder.

    `space` is `(b, n, k)`. None where that would take more memory than the constants do as they are.
    """
    terms = list(whole.walk(into=lambda _: True))
    found = (each.element for each in terms if each.is_leaf and each.constant is None)
    leaves = sorted(filter(None, found), key=lambda each: -size_of(each.value))
    if not leaves or is_shared(whole) or any(each.name == "linalg.index" for each in terms):
        return None
    if any(each.type in ("i1", "index") for each in leaves):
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


def _table(leaf: Term, space: Point, shape: tuple[int, ...]) -> Table | None:
    table = evaluate_runs(leaf, space, shape)
    return table if table and table.values.size <= size_of(leaf.value) else None
