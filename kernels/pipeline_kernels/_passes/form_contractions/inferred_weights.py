"""Infers a format for weights that have an unusual formula, such as `codes * scale - minimum`."""

from dataclasses import replace

import numpy as np
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.dequantized import Dequantized
from pipeline_ir.dtypes import Array, is_float, type_name
from pipeline_ir.values import size_of
from pipeline_ir.weight_format import Field, PackedWeights, WeightFormat, planes_for
from pipeline_kernels._analysis.index import Index, Point
from pipeline_kernels._analysis.terms import Term, recompute
from pipeline_kernels._passes.form_contractions.weights import Table, evaluate_runs, may_take_planes


def infer_format(whole: Term, space: Point, shape: tuple[int, ...]) -> PackedWeights | None:
    """The largest constant holds the codes, the others are tables, and the formula itself is the decoder.

    `space` is `(b, n, k)`. None where that would take more memory than the constants do as they are.
    """
    leaves = sorted(_leaves(whole), key=lambda leaf: -size_of(leaf.value))
    if not leaves or any(term.name == "linalg.index" for term in whole.walk(into=_is_float)):
        return None
    tables = [table for leaf in leaves if (table := _table(leaf, space, shape))]
    if len(tables) < len(leaves) or tables[0].run > 1 or tables[0].values.shape != shape:
        return None
    arrays = [_narrowed(table) for table in tables]

    def decode(*elements: ir.Value) -> ir.Value:
        stored = zip(leaves, elements, arrays, strict=True)
        given = {
            leaf: build.convert(x, leaf.type, signed=array.dtype.kind != "u") for leaf, x, array in stored
        }
        return build.convert(recompute([whole], space, given)[0], "f32")

    code, *fields = (Field(type_name(x.dtype), table.run) for x, table in zip(arrays, tables, strict=True))
    form = WeightFormat(code.element, tuple(fields), decode)
    if code.element == "i8" and may_take_planes(shape):
        low, high = int(arrays[0].min()), int(arrays[0].max())
        if (bits := max(high, ~low, 1).bit_length() + (low < 0)) <= 6:
            form = replace(form, code=f"i{bits}", planes=planes_for(bits), signed=low < 0)
    return PackedWeights(form, form.pack(*arrays))


def is_shared(whole: Term) -> bool:
    """Whether another op reads the weights too, as a tied embedding does. Repacking them would add a copy."""
    terms = [term for term in whole.walk(into=lambda _: True) if term.element and term.constant is None]
    sizes = [size_of(term.element.value) for term in terms if term.element]
    return any(size == max(sizes) and not term.is_sole_use for term, size in zip(terms, sizes, strict=True))


def has_scaled_scales(found: Dequantized[Term], step: Index) -> bool:
    """Whether each scale is a product of several tables, as in K-quants. It would take more bits."""
    return sum(leaf.depends_on(step) for scale in found.scales for leaf in _leaves(scale)) > 1


def _is_float(term: Term) -> bool:
    return is_float(term.type)


def _leaves(term: Term) -> list[Term]:
    """The elements that a term is computed from. Integers count as given, however the IR unpacks them."""
    terms = (part for part in term.walk(into=_is_float) if part.constant is None)
    return [part.element for part in terms if part.element and (part.is_leaf or not _is_float(part))]


def _table(leaf: Term, space: Point, shape: tuple[int, ...]) -> Table | None:
    # Floats that some op computes may be weights that it has decoded.
    if leaf.type in ("i1", "index") or (_is_float(leaf) and leaf.name != "arith.constant"):
        return None
    table = evaluate_runs(leaf, space, shape)
    return table if table and table.values.size <= size_of(leaf.value) else None


def _narrowed(table: Table) -> Array:
    if (values := table.values).dtype.kind != "i":
        return table.narrowed().values
    low, high = int(values.min()), int(values.max())
    return values.astype(np.min_scalar_type(min(low, ~high) if low < 0 else high))
