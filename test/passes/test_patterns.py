"""Each pattern fires, in its pass alone, and leaves numpy's numbers."""

import numpy as np
import pytest
from torch_mlir import ir

import dialect_passes as passes
import pipeline
from dialect_passes._quant.arithmetic import dequantize_formula, evaluate, quantize_formula
from passes.graph import Graph, Node, params
from pipeline_ir import build
from pipeline_ir.casts import Dequantize, Rounding
from pipeline_ir.dtypes import dtype_of

Q, OTHER, UNSIGNED = params(0.05, 3), params(0.11, -7), params(0.3, 128, "u8")
ROWS = params([[[0.05]], [[0.3]], [[0.11]], [[0.7]]], 3)

# Each move of a 4×1×4 tensor, and the shape of the grid of its rows afterwards.
MOVES = {
    "slice": (lambda g, x: g.slice(x, squeeze=True), [4, 1]),
    "reshape": (lambda g, x: g.reshape(x, [1, 4, 2, 2]), [1, 4, 1, 1]),
    "transpose": (lambda g, x: g.transpose(x, [1, 2, 0]), [1, 1, 4]),
    "broadcast": (lambda g, x: g.broadcast(x, 0, 1), [1, 4, 1, 1]),
    "pad": (lambda g, x: g.pad(x, [0, 1, 0], [0, 0, 2]), [4, 1, 1]),
    "dilation": (lambda g, x: g.dilate(x, 2), [4, 1, 1]),
    "gather": (lambda g, x: g.gather(x, 2, [3, 0, 0, 1]), [4, 1, 1]),
    "max pool": (lambda g, x: g.max_pool(x), [4, 1, 1]),
    "padded max pool": (lambda g, x: g.max_pool(g.pad(x, [0, 0, 1], [0, 0, 1], -np.inf), 3), [4, 1, 1]),
}
each_move = pytest.mark.parametrize(("move", "grid"), MOVES.values(), ids=MOVES)


def fired(g, pass_, jit):
    """The patterns that fire, once the numbers have been checked."""
    remarks = pass_.run(g.module)
    g.check(jit)
    return {remark.pattern for remark in remarks if remark.fired}


def on_grid(q, grid):
    return q.regrid(lambda array: array.reshape(grid)) if q.axes else q


@each_move
@pytest.mark.parametrize("q", [UNSIGNED, ROWS], ids=["unsigned", "per axis"])
def test_hoist_over_move(move, grid, q, jit):
    with Graph() as g:
        g.finish(g.q(move(g, g.floats(4, 1, 4)), on_grid(q, grid), rounding=Rounding.RECIPROCAL))
    assert "hoist-over-move" in fired(g, passes.HoistQuantize(), jit)
    assert g.block.operations[0].name == "quant.qcast"


@each_move
@pytest.mark.parametrize("q", [UNSIGNED, ROWS], ids=["unsigned", "per axis"])
def test_sink_below_move(move, grid, q, jit):
    with Graph() as g:
        g.finish(move(g, g.dq(g.codes(4, 1, 4), q)))
    assert "sink-below-move" in fired(g, passes.SinkDequantize(), jit)
    assert Dequantize.of(g.block.operations[-2].operation).parameters == on_grid(q, grid)


@each_move
def test_cancel_pair(move, grid, jit):
    with Graph() as g:
        g.finish(g.q(move(g, g.dq(g.codes(4, 1, 4), ROWS)), on_grid(ROWS, grid)))
    assert "cancel-pair" in fired(g, passes.FoldQdq(), jit)
    assert not g.ops()["quant.qcast"] + g.ops()["quant.dcast"]


def test_a_window_of_nothing_but_padding_stays_minus_infinity(jit):
    with Graph() as g:
        g.finish(g.max_pool(g.pad(g.dq(g.codes(2, 4), Q), [0, 2], [0, 0], -np.inf)))
    assert not fired(g, passes.SinkDequantize(), jit)


def test_a_pair_meets_between_a_slice_and_a_pad_that_only_one_side_can_cross(jit):
    with Graph() as g:
        x = g.slice(g.dq(g.codes(4, 1, 4), ROWS), slice(1, 3))
        g.finish(g.q(g.pad(x, [0, 0, 1], [0, 0, 0], 0.0), ROWS.regrid(lambda grid: grid[1:3])))
    assert fired(g, passes.FoldQdq(), jit) == {"cancel-pair"}
    assert not g.ops()["quant.qcast"]


@pytest.mark.parametrize(
    "q", [params(0.3, 3, expressed="bf16"), params(0.3, 0, "i32"), params(2000.0, expressed="f16")]
)
def test_equal_parameters_that_lose_codes_do_not_cancel(q, jit):
    with Graph() as g:
        codes = g.codes(2000, storage=q.storage)
        g.finish(g.q(g.dq(codes, q), q))
    assert (g.expected[0] != codes.array).any()
    assert fired(g, passes.FoldQdq(), jit) == {"fuse-requantize"}


@pytest.mark.parametrize(
    "second",
    [
        OTHER,
        params(0.05, 131, "u8"),
        params(0.05, 3, "i4"),
        params([[0.1, 0.2, 0.3]], 1),
        params([[0.1], [0.2]], 1),
    ],
)
@pytest.mark.parametrize("first", [Q, params([[0.05, 0.07]], [[3, 4]])])
def test_fuse_requantize(first, second, jit):
    with Graph() as g:
        g.finish(g.q(g.dq(g.codes(20, 6), first), second))
    assert fired(g, passes.FoldQdq(), jit) == {"fuse-requantize"}
    assert g.ops()["linalg.generic"] == 1 and not g.ops()["linalg.generic f32"]


@pytest.mark.parametrize("rounding", [Rounding.DIVIDE, Rounding.RECIPROCAL])
@pytest.mark.parametrize(
    "q", [UNSIGNED, ROWS, params(0.3, 0, "i4", (-7, 7)), params(0.3, 5, expressed="f64")]
)
def test_raise_casts(q, rounding, jit):
    with Graph() as g:
        g.finish(g.dq(g.q(g.floats(4, 5, 20, step=0.3, expressed=q.expressed), q, rounding), q))
    passes.lower_quant(g.module)
    assert fired(g, passes.RaiseQuant(), jit) == {"raise-quantize", "raise-dequantize"}
    assert not g.ops()["linalg.generic"]


def test_split_cat_then_hoist_and_fold_leave_one_float_cat_for_the_float_user(jit):
    with Graph() as g:
        inner = g.cat([g.dq(g.codes(2, 3), Q), g.floats(2, 2)], 1)
        outer = g.cat([inner, g.dq(g.codes(1, 5), OTHER)], 0)
        g.finish(g.q(outer, Q), g.q(outer, OTHER), g.q(outer, Q), g.q(inner, Q), inner)
    assert fired(g, passes.SplitQuantizedCat(), jit) == {"split-cat"}
    assert "hoist-over-cat" in fired(g, passes.HoistQuantize(), jit)
    assert "cancel-pair" in fired(g, passes.FoldQdq(), jit)
    assert (g.ops()["tensor.concat f32"], g.ops()["tensor.concat i8"]) == (1, 4)


@pytest.mark.parametrize("scales", [np.arange(1, 7) / 20, [0.05, 0.3, 0.11]], ids=["per axis", "blocks"])
def test_hoist_over_cat(scales, jit):
    with Graph() as g:
        g.finish(g.q(g.cat([g.floats(9, 4), g.floats(9, 0), g.floats(9, 2)], 1), params([scales], 3)))
    assert fired(g, passes.HoistQuantize(), jit) == {"hoist-over-cat"}


def test_sink_below_cat(jit):
    with Graph() as g:
        parts = [g.dq(g.codes(4, 1, 3), ROWS), g.dq(g.codes(2, 1, 3), params([[[0.9]], [[0.2]]], 1))]
        g.finish(g.cat(parts, 0))
    assert fired(g, passes.SinkDequantize(), jit) == {"sink-below-cat"}


@pytest.mark.parametrize("window", [slice(3, 7), slice(4, 6), slice(1, 9, 3), slice(8, 9)])
def test_slice_of_cat(window, jit):
    with Graph() as g:
        g.finish(
            g.slice(
                g.cat([g.floats(2, 3), g.floats(2, 4), g.floats(2, 2)], 1), slice(1, 2), window, squeeze=True
            )
        )
    assert fired(g, passes.HoistQuantize(), jit) == {"slice-of-cat"}


def test_share(jit):
    with Graph() as g:
        x = g.floats(50, step=0.3)
        g.finish(
            *(
                g.cat([g.q(x, UNSIGNED, rounding)] * 2, 0)
                for rounding in (Rounding.DIVIDE, Rounding.RECIPROCAL, Rounding.DIVIDE)
            )
        )
    assert fired(g, passes.FoldQdq(), jit) == {"share-quantize", "share-codes"}
    assert g.ops()["quant.qcast"] == g.ops()["tensor.concat"] == 2


@pytest.mark.parametrize(("high", "drops"), [(None, True), (12.74, True), (12.7, False)])
def test_drop_clamp(high, drops, jit):
    with Graph() as g:
        g.finish(g.q(g.clamp(g.floats(200, step=0.1), 0.0, high), params(0.05, 0, "u8")))
    assert fired(g, passes.FoldQdq(), jit) == ({"drop-clamp"} if drops else set())


@pytest.mark.parametrize(
    ("pattern", "steps"),
    [
        ("forward-copy", lambda g, x: g.pad(g.slice(g.copy(x)), [0, 0, 0], [0, 0, 0])),
        ("merge-transposes", lambda g, x: g.transpose(g.transpose(x, [1, 2, 0]), [1, 0, 2])),
        ("merge-reshapes", lambda g, x: g.reshape(g.reshape(x, [27]), [9, 3])),
        ("slice-of-pad", lambda g, x: g.slice(g.pad(x, [1, 0, 0], [2, 0, 0]), slice(1, 4, 2))),
    ],
)
def test_eliminate_copies(pattern, steps, jit):
    with Graph() as g:
        g.finish(steps(g, g.floats(3, 3, 3)))
    assert fired(g, passes.EliminateCopies(), jit) == {pattern}


def test_drop_unused_turns_a_maximum_with_its_index_into_a_move(jit):
    def body(x, unread, best, index):
        ogt = {"predicate": ir.IntegerAttr.get(build.as_type("i64"), 2)}
        wins = build.create("arith.cmpf", build.as_type("i1"), [x, best], ogt)
        position = build.convert(build.loop_index(1), "i32")
        return build.apply("arith.maximumf", x, best), build.apply("arith.select", wins, position, index)

    with Graph() as g:
        x = g.dq(g.codes(3, 5), Q)
        outputs = [build.fill([3], build.scalar(*initial)) for initial in ((-np.inf, "f32"), (0, "i32"))]
        best, _ = build.generic(
            [x.value] * 2, outputs, [[0, 1], [0, 1], [0], [0]], body, ["parallel", "reduction"]
        )
        g.finish(Node(best, x.array.max(1)))
    assert fired(g, passes.EliminateCopies(), jit) == {"drop-unused"}
    assert fired(g, passes.SinkDequantize(), jit) == {"sink-below-move"}


def moved(g, x, filler):
    return g.broadcast(g.pad(g.reshape(g.slice(x, slice(1, 3)), [8]), [1], [0], filler), 0, 2)


def test_remove_pair_gives_the_unquantized_elements(jit):
    with Graph() as g:
        x = g.floats(4, 4)
        g.finish(Node(g.dq(moved(g, g.q(x, UNSIGNED), -126), UNSIGNED).value, moved(g, x, 0.6).array))
    assert fired(g, passes.RemoveFakeQuant(), jit) == {"remove-pair"}


def nibbles(g, codes, signed):
    """Packs bytes that hold four bits each, and unpacks them, op by op as PyTorch would."""

    def with_number(name, x, number):
        return build.elementwise([x], "i8", lambda code: build.apply(name, code, build.scalar(number, "i8")))

    padded = g.pad(codes, [0, 0], [0, 1])
    even, odd = (g.slice(padded, slice(None), slice(start, None, 2)) for start in (0, 1))
    halves = [with_number("arith.andi", even.value, 15), with_number("arith.shli", odd.value, 4)]
    packed = build.elementwise(halves, "i8", lambda low, high: build.apply("arith.ori", low, high))
    shift = "arith.shrsi" if signed else "arith.shrui"
    low, high = with_number(shift, with_number("arith.shli", packed, 4), 4), with_number(shift, packed, 4)
    pairs = [g.reshape(Node(half, like.array), [*like.shape, 1]) for half, like in ((low, even), (high, odd))]
    return g.slice(g.reshape(g.cat(pairs, 2), padded.shape), slice(None), slice(codes.shape[1]))


@pytest.mark.parametrize("signed", [True, False], ids=["restores the sign", "loses the sign"])
def test_remove_pair_drops_packing_only_where_it_is_undone(signed, jit):
    q = params([[0.05], [0.3]], limits=(-8, 7))
    with Graph() as g:
        x = g.floats(2, 5)
        g.finish(Node(g.dq(nibbles(g, g.q(x, q), signed), q).value, x.array))
    [remark] = [found for found in passes.RemoveFakeQuant().run(g.module) if found.pattern == "remove-pair"]
    assert remark.fired == signed
    if signed:
        assert list(g.ops()) == ["func.return"]
        g.check(jit)


def test_remove_pair_reads_four_bit_floats_as_arithmetic(jit):
    q = params(0.25, storage="f4E2M1FN")
    with Graph() as g:
        x = g.floats(2, 3)
        codes = Node(
            evaluate(quantize_formula(q, rounding=Rounding.DIVIDE), x.value),
            x.array.astype(dtype_of(q.storage)),
        )
        g.finish(Node(evaluate(dequantize_formula(q), g.transpose(codes, [1, 0]).value), x.array.T))
    assert fired(g, passes.RemoveFakeQuant(), jit) == {"remove-pair"}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("zeros", [[3, -7, 0, 100], [9, 9, -128, 1]], ids=["cancels", "shifts"])
@pytest.mark.parametrize("dilates", [False, True], ids=["pad", "dilation"])
def test_a_pad_between_casts_with_a_zero_point_per_channel_needs_no_floats(dilates, zeros, dynamic, driver):
    first, second = (
        params(ROWS.scales, np.reshape(points, (4, 1, 1))) for points in ([3, -7, 0, 100], zeros)
    )
    with Graph(dynamic=dynamic) as g:
        x = g.dq(g.codes(4, 3, 5), first)
        g.finish(g.q(g.dilate(x, 2) if dilates else g.pad(x, [0, 1, 0], [0, 0, 2]), second))
    passes.optimize(g.module)
    assert "f32" not in str(g.module)
    with pipeline.load(pipeline.compile(g.module, target=driver.target, shapes={"arg0": (4, 3, 5)})) as model:
        g.check_results([model(*g.inputs)])
