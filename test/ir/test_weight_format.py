import ml_dtypes
import numpy as np
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.weight_format import Field, PackedWeights, WeightFormat
from pipeline_kernels._analysis.index import ZERO, variable
from pipeline_kernels._dispatch.weights import decoded


def decode(high, low, scale, offset):
    code = build.apply("arith.muli", build.convert(high, "i32"), build.scalar(4, "i32"))
    code = build.apply("arith.addi", code, build.convert(low, "i32", signed=False))
    scaled = build.apply("arith.mulf", build.convert(code, "f32"), build.convert(scale, "f32"))
    return build.apply("arith.addf", scaled, offset)


# Six-bit codes in two planes. All columns share the offsets.
SIX_BITS = WeightFormat(("i4", "i2"), (Field("f16", 8), Field("f32", 12)), decode)
RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(-32, 32, (1, 5, 48))
SCALES, OFFSETS = RANDOM.normal(size=(1, 5, 6)).astype("f2"), RANDOM.normal(size=(1, 1, 4)).astype("f4")
PLANES = (CODES >> 2).astype(ml_dtypes.int4), (CODES & 3).astype(ml_dtypes.int2)
WEIGHTS = PackedWeights(SIX_BITS, (*PLANES, SCALES, OFFSETS))
EXPECTED = CODES.astype("f4") * SCALES.repeat(8, -1) + OFFSETS.repeat(12, -1)


def values_of(weights):
    _, columns, depth = weights.shape
    space = ZERO, variable("n", columns), ZERO, variable("k", depth)
    with ir.Context(), ir.Location.unknown(), ir.InsertionPoint((_ := ir.Module.create()).body):
        return Evaluator().get(decoded(weights, space, (1, columns, 1, depth), "f32"))[:, :, 0].copy()


def test_a_block_holds_whole_runs_of_every_table():
    assert SIX_BITS.block == 24
    assert WeightFormat(("i8",), (), decode).block == 1


def test_the_planes_take_six_bits_for_a_weight():
    assert (WEIGHTS.shape, WEIGHTS.plane_bytes) == ((1, 5, 48), 180)


def test_each_weight_decodes_from_its_planes_and_its_runs():
    np.testing.assert_array_equal(values_of(WEIGHTS), EXPECTED, strict=True)


def test_some_columns_keep_a_table_that_all_share():
    np.testing.assert_array_equal(values_of(WEIGHTS.columns(slice(2, 4))), EXPECTED[:, 2:4], strict=True)
