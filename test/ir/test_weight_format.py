import numpy as np
import pytest
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.weight_format import Field, PackedWeights, WeightFormat, planes_for
from pipeline_kernels._analysis.index import ZERO, variable
from pipeline_kernels._passes.form_contractions.weights import decoded

RANDOM = np.random.default_rng(0)
DEPTH = 72
# All columns share the offsets.
SCALES, OFFSETS = RANDOM.normal(size=(1, 5, 9)).astype("f2"), RANDOM.normal(size=(1, 1, 6)).astype("f4")


def decode(code, scale, offset):
    scaled = build.apply("arith.mulf", build.convert(code, "f32"), build.convert(scale, "f32"))
    return build.apply("arith.addf", scaled, offset)


def packed(bits, signed=True):
    form = WeightFormat(f"i{bits}", (Field("f16", 8), Field("f32", 12)), decode, planes_for(bits), signed)
    codes = (RANDOM.integers(0, 1 << bits, (1, 5, DEPTH)) - (signed << bits - 1)).astype(np.int8)
    values = codes.astype("f4") * SCALES.repeat(8, -1) + OFFSETS.repeat(12, -1)
    return PackedWeights(form, form.pack(codes, SCALES, OFFSETS)), values


def values_of(weights):
    space = ZERO, variable("n", weights.columns), ZERO, variable("k", DEPTH)
    with ir.Context(), ir.Location.unknown(), ir.InsertionPoint((_ := ir.Module.create()).body):
        return Evaluator().get(decoded(weights, space, (1, weights.columns, 1, DEPTH), "f32"))[:, :, 0].copy()


@pytest.mark.parametrize("bits", range(1, 8))
def test_planes_take_no_more_bits_than_the_code(bits):
    form = WeightFormat(f"i{bits}", (), decode, planes_for(bits))
    assert (
        sum(array.nbytes for array in form.pack(np.zeros(64, np.int8))) == form.column_bytes(64) == 8 * bits
    )


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize("bits", range(1, 8))
def test_each_weight_decodes_from_its_planes_and_its_runs(bits, signed):
    weights, expected = packed(bits, signed)
    np.testing.assert_array_equal(values_of(weights), expected, strict=True)


def test_some_columns_keep_a_table_that_all_share():
    weights, expected = packed(6)
    np.testing.assert_array_equal(values_of(weights.part(slice(2, 4))), expected[:, 2:4], strict=True)
