"""The exact lowering, run by the reference, against numpy."""

import ml_dtypes
import numpy as np
import pytest
from torch_mlir import ir

from dialect_passes import expand_scatter
from passes.graph import Graph, Node, params
from pipeline_ir import build
from pipeline_ir.casts import Rounding
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.quantization import Quantization

GRIDS = {
    "tensor": (0.3, 1),
    "axis": ([[0.3], [0.05], [0.7], [0.11]], [[1], [0], [1], [0]]),
    "blocks": (np.linspace(0.05, 0.9, 8).reshape(4, 2), np.arange(8).reshape(4, 2) % 2),
    "tiles": ([[0.3, 0.1, 0.2], [0.05, 0.6, 0.7]], 1),
}


def check_both_casts(q, jit):
    with Graph() as g:
        x = g.floats(4, 60, step=0.3, expressed=q.expressed)
        x.array.flat[:4] = [np.inf, -np.inf, 6e4, -6e4]
        g.finish(*(g.q(x, q, rounding) for rounding in Rounding), g.dq(g.codes(4, 60, storage=q.storage), q))
    g.check(jit)


@pytest.mark.parametrize("storage", ["i2", "u2", "i4", "u4", "i8", "u8", "i16", "u16", "i32", "u32"])
def test_each_storage_type(storage, jit):
    check_both_casts(params(*GRIDS["blocks"], storage), jit)


@pytest.mark.parametrize("grid", GRIDS)
def test_each_granularity_with_a_narrow_range(grid, jit):
    check_both_casts(params(*GRIDS[grid], limits=(-100, 63)), jit)


@pytest.mark.parametrize("storage", ["u8", "i16"])
@pytest.mark.parametrize("expressed", ["f16", "bf16", "f64"])
def test_each_expressed_type(expressed, storage, jit):
    check_both_casts(params(*GRIDS["axis"], storage, expressed=expressed), jit)


def test_a_zero_point_beyond_the_signed_range_survives_a_blocked_type(jit):
    check_both_casts(params(GRIDS["blocks"][0], [[200, 255]], "u8"), jit)


def test_the_two_formulas_differ_and_each_is_kept(jit):
    with Graph() as g:
        x = g.input((np.arange(-120, 120) + 0.5).astype(np.float32) * np.float32(0.3))
        g.finish(g.q(x, params(0.3)), g.q(x, params(0.3), rounding=Rounding.RECIPROCAL))
    assert (g.expected[0] != g.expected[1]).any()
    g.check(jit)


@pytest.mark.parametrize("storage", ["f4E2M1FN", "f8E4M3FN", "f8E5M2"])
def test_float_codes_round_and_saturate(storage, jit):
    q, limit = params(0.25, storage=storage), float(ml_dtypes.finfo(dtype_of(storage)).max)
    with Graph() as g:
        x = g.input(np.concatenate([np.linspace(-2, 2, 129), [1e9, -1e9, 111.9]]).astype(np.float32))
        codes = np.clip(x.array * 4, -limit, limit).astype(dtype_of(storage))
        quantized = build.create("quant.qcast", q.tensor_type(x.shape), [x.value])
        g.finish(Node(build.create("quant.dcast", x.value.type, [quantized]), codes.astype(np.float32) / 4))
    g.check(jit)


@pytest.mark.parametrize("grid", GRIDS)
def test_parameters_survive_their_type(grid):
    q = params(*GRIDS[grid], "u4")
    with ir.Context(), ir.Location.unknown():
        assert Quantization.of(q.tensor_type([4, 60])) == q
        assert Quantization.of(q.tensor_type([4, 60])) != params(*GRIDS[grid], "i4")


@pytest.mark.parametrize("scale", [0.0, -1.0, np.nan, np.inf])
def test_no_type_holds_a_scale_that_is_not_positive_and_finite(scale):
    assert not params(scale).fits_a_type


@pytest.mark.parametrize("keeps_dim", [False, True])
def test_scatter_writes_slices_at_its_indices(keeps_dim, jit):
    with Graph() as g:
        table, updates = g.floats(3, 6, 2), g.floats(2, 2, 3, *([1] if keeps_dim else []), 2)
        at = g.input(np.array([[[4], [0]], [[5], [2]]], np.int64))
        expected = table.array.copy()
        expected[:, at.array.ravel()] = updates.array.reshape(4, 3, 2).transpose(1, 0, 2)
        attributes = {"scatter_dims": ir.DenseI64ArrayAttr.get([1]), "unique": ir.UnitAttr.get()}
        operands = [updates.value, table.value, at.value]
        g.finish(Node(build.create("tensor.scatter", table.value.type, operands, attributes), expected))
    expand_scatter(g.module)
    assert not g.ops()["tensor.scatter"]
    g.check(jit)
