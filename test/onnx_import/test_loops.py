"""`Loop`, `Scan` and the sequences that they fill, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

import pipeline
from onnx_import.graphs import Graph, assert_matches, branches, codes, floats, loaded_on, loop, scan
from support.marks import repeats

FLOAT, I64, NO_LIMIT = TensorProto.FLOAT, np.int64, np.int64(2**63 - 1)
HALF = np.float32(0.5)


def length(g, x):
    return g.Gather(g.Shape(x), I64(0))


def total(g, x):
    return g.ReduceSum(x, keepdims=0)


def as_row(g, x):
    return g.Unsqueeze(x, [0])


def counted_by(count, going=True):
    def define(g, x):
        def step(i, going, h):
            h = g.Tanh(g.Add(g.MatMul(h, floats(3, 3)), g.Gather(x, g.Mod(i, length(g, x)))))
            return going, h, g.Neg(h)

        return loop(g, count(g, x), going if going is True else going(g, x), [floats(3)], step)

    return define


def positives(g, x):
    return total(g, g.Cast(g.Greater(x, HALF), to=TensorProto.INT64))


def until_small(limit):
    def define(g, x):
        def step(i, going, v):
            half = g.Mul(v, HALF)
            return g.Greater(g.ReduceL2(half, keepdims=0), HALF), half, i

        return loop(g, limit(g, x), g.Greater(g.ReduceL2(x, keepdims=0), np.float32(2)), [x], step)

    return define


def nested(g, x):
    def outer(i, going, sums):
        def inner(j, going, part):
            is_odd = g.Cast(g.Mod(j, I64(2)), to=TensorProto.BOOL)
            return going, g.If(is_odd, **branches(g, lambda: g.Add(part, g.Gather(x, j)), lambda: part))

        (sums,) = loop(g, g.Add(i, I64(1)), True, [sums], inner)
        return going, sums, sums

    return loop(g, length(g, x), True, [floats(3)], outer)


def appending(g, x):
    def step(i, going, rows, items):
        row = g.Mul(g.SequenceAt(rows, i), g.Cast(i, to=FLOAT))
        items = g.SequenceInsert(items, row)
        return going, rows, g.SequenceInsert(items, g.Abs(g.SequenceAt(items, I64(-1))))

    rows, first = g.SplitToSequence(x, I64(1), keepdims=0), g.SequenceConstruct(floats(3))
    _, items = loop(g, g.SequenceLength(rows), True, [rows, first], step, sequences=(0, 1))
    joined = g.ConcatFromSequence(items, axis=-1, new_axis=1), g.ConcatFromSequence(items, axis=0)
    return [*joined, g.SequenceAt(items, I64(-2)), g.SequenceLength(items)]


def appending_in_two_loops(g, x):
    def outer(i, going, items):
        def inner(j, going, items):
            return going, g.SequenceInsert(items, g.Mul(x, g.Cast(g.Add(i, j), to=FLOAT)))

        return going, *loop(g, I64(2), True, [items], inner, sequences=(0,))

    (items,) = loop(g, length(g, x), True, [g.SequenceEmpty()], outer, sequences=(0,))
    return [g.ConcatFromSequence(items, axis=1)]


def appending_some(g, x):
    def step(i, going, items):
        row = g.Gather(x, i)
        sides = branches(g, lambda: items, lambda: g.SequenceInsert(items, row))
        return going, g.If(g.Less(total(g, row), np.float32(0)), **sides)

    (items,) = loop(g, length(g, x), True, [g.SequenceConstruct(floats(3))], step, sequences=(0,))
    return [g.ConcatFromSequence(items, axis=0, new_axis=1), g.SequenceLength(items)]


def appending_what_a_mask_keeps(g, x):
    def step(i, going, items):
        return going, g.SequenceInsert(items, g.Compress(x, g.Greater(g.Gather(x, i), np.float32(0)), axis=1))

    (items,) = loop(g, length(g, x), True, [g.SequenceEmpty()], step, sequences=(0,))
    return [g.ConcatFromSequence(items, axis=-1), g.SequenceAt(items, I64(-1))]


def appending_nothing_at_first(g, x):
    def step(i, going, last, items):
        return going, g.Add(x, total(g, last)), g.SequenceInsert(items, last)

    _, items = loop(g, length(g, x), True, [floats(0, 3), g.SequenceEmpty()], step, sequences=(1,))
    return [g.ConcatFromSequence(items, axis=0)]


def suppressing(g, x):
    def step(i, going, rest):
        rest = g.Compress(rest, g.Greater(rest, g.Add(g.ReduceMin(rest), HALF)))
        return g.Greater(g.Size(rest), I64(1)), rest, g.Size(rest)

    return loop(g, None, True, [g.Reshape(x, [-1])], step)


def decoding(g, x):
    def step(i, going, tokens):
        token = g.Add(g.ReduceMean(tokens, [0]), g.ReduceMax(g.Abs(x), [0]))
        return g.Less(total(g, token), np.float32(6)), g.Concat(tokens, token, axis=0)

    return loop(g, I64(12), True, [floats(1, 3)], step)


def a_total_of_rank_zero(g, x):
    return loop(g, length(g, x), True, [HALF], lambda i, going, sums: (going, g.Add(sums, g.Gather(x, i))))


def windows(g, x):
    def step(i, going, sums):
        start, end = as_row(g, i), as_row(g, g.Add(i, I64(1)))
        return going, g.Add(sums, g.Slice(x, start, end)), total(g, g.Slice(x, [0], end))

    return loop(g, length(g, x), True, [floats(2, 3)], step)


def scanning(g, x):
    def step(state, row, column):
        state = g.Add(g.Mul(state, HALF), g.Mul(row, column))
        return state, state, as_row(g, row)

    axes = {"scan_input_axes": [0, -1], "scan_output_axes": [0, -1]}
    directions = {"scan_input_directions": [0, 1], "scan_output_directions": [1, 0]}
    return scan(g, [floats(3)], [x, g.Transpose(x)], step, **axes, **directions)


ALONG_A_RANGE = {
    "a fixed count": counted_by(lambda g, x: I64(50)),
    "no steps": counted_by(lambda g, x: I64(0)),
    "a count from a size": counted_by(lambda g, x: g.Sub(length(g, x), I64(2))),
    "a count from the data": counted_by(lambda g, x: g.Sub(positives(g, x), I64(2))),
    "a start from a size": counted_by(length, lambda g, x: g.Greater(length(g, x), I64(2))),
    "a start from the data": counted_by(length, lambda g, x: g.Greater(positives(g, x), I64(3))),
    "a condition": until_small(lambda g, x: None),
    "a condition and a count": until_small(lambda g, x: I64(3)),
    "a condition and a huge count": until_small(lambda g, x: NO_LIMIT),
    "a condition and a count from the data": until_small(positives),
    "nested": nested,
    "appending": appending,
    "appending in two loops": appending_in_two_loops,
    "appending some": appending_some,
    "appending what a mask keeps": appending_what_a_mask_keeps,
    "appending nothing at first": appending_nothing_at_first,
    "suppressing": suppressing,
    "decoding": decoding,
    "a total of rank zero": a_total_of_rank_zero,
    "windows": windows,
    "scanning": scanning,
}


@pytest.mark.parametrize("device", repeats(["vulkan", "reference"], quick=["reference"]))
@pytest.mark.parametrize(
    "case",
    repeats(
        list(ALONG_A_RANGE),
        quick=["a condition and a count", "appending", "appending some", "decoding", "scanning"],
    ),
)
def test_a_loop_serves_a_range_of_sizes(case, device, driver):
    g = Graph()
    model = g.model(*ALONG_A_RANGE[case](g, g.input(floats(1, 3), "x", ["n", 3])))
    with loaded_on(device, model, dims={"n": (1, 6)}, bounds=20) as loaded:
        for n in (6, 1, 2, 4):
            assert_matches(loaded, model, x=floats(n, 3))


def imported(define, *arguments):
    g = Graph()
    return str(pipeline.lower(g.model(*define(g, g.input(floats(4, 3)), *arguments)), "imported"))


def counting_up_to(g, x, end):
    def step(i, going, count, h):
        count = g.Add(count, I64(2))
        return g.Less(count, end), count, g.Mul(h, x)

    return loop(g, None, True, [I64(0), x], step)


def growing(g, x, count):
    return loop(g, count, True, [x], lambda i, going, rows: (going, g.Concat(g.Neg(rows), x, axis=0)))


def summing_prefixes(g, x, count):
    def step(i, going, sums):
        return going, g.Add(sums, total(g, g.Slice(x, [0], as_row(g, i))))

    return loop(g, count * 3, True, [HALF], step)


def mapping(g, x, count):
    items = g.SplitToSequence(g.Tile(x, [count, 1]), keepdims=0)
    body = g.subgraph(lambda item: [g.Exp(item)], [FLOAT], [FLOAT])
    return [g.ConcatFromSequence(g.SequenceMap(items, body=body), axis=0)]


@pytest.mark.parametrize(
    "define",
    [
        lambda g, x, count: counted_by(lambda *_: count)(g, x),
        counting_up_to,
        growing,
        summing_prefixes,
        mapping,
    ],
)
def test_a_loop_whose_steps_are_known_is_counted_and_has_one_body(define):
    few, many = (imported(define, I64(count)) for count in (6, 60))
    assert few.count("scf.for") == 1
    assert "scf.while" not in few
    assert few.count("\n") == many.count("\n")


def counting(g, x, first, stride, test, *, may_break=False):
    def step(_, going, i):
        row, i = g.Gather(x, i), g.Add(I64(stride), i)
        going = g.And(test(i), g.Less(total(g, row), HALF) if may_break else going)
        return g.Cast(going, to=TensorProto.BOOL), i, row

    return loop(g, NO_LIMIT, True, [I64(first)], step)


# Each with whether it can end early.
COUNTERS = {
    "up by two": (lambda g, x: counting(g, x, 0, 2, lambda i: g.Less(i, length(g, x))), False),
    "down": (lambda g, x: counting(g, x, -1, -1, lambda i: g.GreaterOrEqual(i, g.Neg(length(g, x)))), False),
    "doubled": (
        lambda g, x: counting(
            g, x, 0, 1, lambda i: g.LessOrEqual(g.Mul(i, I64(2)), g.Sub(length(g, x), I64(1)))
        ),
        False,
    ),
    "with a break": (
        lambda g, x: counting(g, x, 0, 1, lambda i: g.Greater(length(g, x), i), may_break=True),
        True,
    ),
}


@pytest.mark.parametrize("case", list(COUNTERS))
def test_a_test_of_a_counter_bounds_the_steps(case):
    g, (define, may_break) = Graph(), COUNTERS[case]
    model = g.model(*define(g, g.input(floats(1, 3), "x", ["n", 3])))
    assert ("scf.while" in str(pipeline.lower(model, "imported", dims={"n": (1, 6)}))) == may_break
    with loaded_on("reference", model, dims={"n": (1, 6)}) as loaded:
        for n in range(1, 7):
            assert_matches(loaded, model, x=floats(n, 3) - 1)


def a_count_as_a_shape(g, x):
    count, h = counting_up_to(g, x, I64(5))
    return [g.Reshape(h, g.Concat(as_row(g, count), [-1], axis=0))]


def doubling_a_count(g, x):
    def step(i, going, count, h):
        count = g.Add(count, count)
        return g.Less(count, I64(4)), count, g.Mul(h, x)

    count, h = loop(g, None, True, [np.ones(1, I64), x], step)
    return [g.Reshape(h, g.Concat([-1], count, axis=0))]


def reversed_shape(g, x):
    def step(i, going, sizes):
        return going, g.Concat(as_row(g, g.Gather(g.Shape(x), i)), sizes, axis=0)

    return [g.Reshape(x, *loop(g, I64(2), True, [np.zeros(0, I64)], step))]


def a_step_number_as_a_size(g, x):
    def step(i, going, sums):
        return going, g.Add(sums, total(g, g.Tile(x, g.Concat(as_row(g, g.Add(i, I64(1))), [1], axis=0))))

    return loop(g, I64(3), True, [HALF], step)


def a_step_number_as_an_axis(g, x):
    return loop(g, I64(2), True, [x], lambda i, going, y: (going, g.Unsqueeze(y, as_row(g, i))))


def doubling(g, x):
    return loop(g, I64(3), True, [x], lambda i, going, y: (going, g.Concat(y, g.Neg(y), axis=1)))


def shrinking_to_one_row(g, x):
    def step(i, going, y):
        return going, g.Add(g.Slice(y, [0], [9], [0], [2]), g.Slice(y, [1], [9], [0], [2]))

    return [g.Add(x, *loop(g, I64(2), True, [x], step))]


def rotating_a_sequence(g, x):
    def step(i, going, items):
        return going, g.SequenceInsert(g.SequenceErase(items, I64(0)), g.Neg(g.SequenceAt(items, I64(0))))

    (items,) = loop(g, I64(3), True, [g.SplitToSequence(x, [1, 3])], step, sequences=(0,))
    return [g.ConcatFromSequence(items, axis=0)]


def mapping_several_shapes(g, x):
    body = g.subgraph(lambda item: [g.Exp(item), g.Shape(item)], [FLOAT], [FLOAT, TensorProto.INT64])
    values, shapes = g.node("SequenceMap", g.SplitToSequence(x, [1, 3]), body=body, outputs=2)
    return [g.ConcatFromSequence(values, axis=0), g.Expand(HALF, g.SequenceAt(shapes, I64(1)))]


@pytest.mark.parametrize(
    "define",
    [
        a_count_as_a_shape,
        doubling_a_count,
        reversed_shape,
        a_step_number_as_a_size,
        a_step_number_as_an_axis,
        doubling,
        shrinking_to_one_row,
        rotating_a_sequence,
        mapping_several_shapes,
    ],
)
def test_sizes_that_follow_from_constants_stay_fixed(define):
    g = Graph()
    model = g.model(*define(g, g.input(floats(4, 3), "x")))
    assert "pipeline.sizes" not in str(pipeline.lower(model, "imported"))
    with loaded_on("reference", model) as loaded:
        assert_matches(loaded, model, x=floats(4, 3))


def test_stacks_with_no_bound_show_the_flag_and_a_loop_without_stacks_needs_none():
    g = Graph()
    final, steps = until_small(lambda g, x: NO_LIMIT)(g, g.input(floats(3)))
    with pytest.raises(pipeline.CompileError, match=r"--bound Loop\w+=1024"):
        pipeline.lower(g.model(final, steps), "imported")
    g.proto.node[-1].output.pop()
    pipeline.lower(g.model(final), "imported")


def test_one_error_lists_the_causes_inside_a_loop_and_after_it():
    g = Graph()
    x = g.input(floats(3, 3))

    def step(i, going, y):
        return going, g.Add(g.Det(y, name="inside"), g.microsoft("Inverse", y, name="beside"))

    model = g.model(g.Det(*loop(g, g.input(I64(2)), True, [x], step), name="after"))
    with pytest.raises(pipeline.CompileError, match=r"\(Loop\): inside \(Det\).*1 more\)\n.*beside"):
        pipeline.lower(model, "imported")


def test_a_sequence_that_is_not_only_appended_to_needs_a_known_count():
    g = Graph()

    def step(i, going, items):
        return going, g.SequenceErase(items)

    first = g.SplitToSequence(g.input(floats(3, 3)))
    (items,) = loop(g, g.input(I64(2)), True, [first], step, sequences=(0,))
    with pytest.raises(
        pipeline.CompileError, match=r"\(SequenceErase\): the steps of this loop can only append"
    ):
        pipeline.lower(g.model(g.ConcatFromSequence(items, axis=0)), "imported", bounds=4)


@pytest.mark.parametrize("rule", repeats(["gated_delta", "gated", "delta", "linear"], quick=[]))
def test_linear_attention(rule, driver):
    g, widths = Graph(), {"query": 16, "key": 8, "value": 6, "decay": 8 if rule == "gated" else 2, "beta": 2}
    absent = {"decay": "gated" not in rule, "beta": "delta" not in rule}
    widths = {name: width for name, width in widths.items() if not absent.get(name)}
    names = {name: g.input(floats(2, 1, width), name, [2, "n", width]) for name, width in widths.items()}
    operands = *map(names.get, ["query", "key", "value"]), floats(2, 2, 4, 3), *map(names.get, absent)
    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule}
    model = g.model(*g.microsoft("LinearAttention", *operands, outputs=2, **attributes))
    with loaded_on("vulkan", model, dims={"n": (1, 8)}) as loaded:
        for n in (5, 1):
            assert_matches(loaded, model, **{name: floats(2, n, width) / 3 for name, width in widths.items()})


def test_a_quantized_body_runs_on_integer_kernels_and_so_does_its_product_with_an_outer_tensor(driver):
    def rounded(x):
        parameters = np.float32(1 / 32), np.int8(3)
        return g.DequantizeLinear(g.QuantizeLinear(x, *parameters), *parameters)

    def step(i, going, h):
        weights = g.DequantizeLinear(codes(np.int8, 32, 32), np.float32(1 / 1024))
        query = rounded(g.MatMul(rounded(g.Gather(x, g.Unsqueeze(i, [0]))), weights))
        return going, rounded(g.MatMul(rounded(g.Add(query, h)), keys))

    g = Graph()
    x = rounded(g.input(floats(32, 32), "x"))
    keys = g.Transpose(x)
    model = g.model(*loop(g, I64(5), True, [floats(1, 32)], step))
    artifact = pipeline.compile(model, disable=["merge-steps"])
    kinds = [kernel.kind for kernel in artifact.manifest.kernels]
    assert [kind for kind in kinds if "linear" in kind] == ["linear_w8a8"] * 2
    with pipeline.load(artifact) as loaded:
        assert_matches(loaded, model, x=floats(32, 32))
