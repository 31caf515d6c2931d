"""Loops, branches, composites and variables."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import pipeline
from litert_import.graphs import (
    Graph,
    assert_same,
    compiled,
    floats,
    interpreter,
    ints,
    loaded,
    lowered,
    options,
    oracle,
)
from pipeline._frontends import import_model
from pipeline._tensor_ops.opaque import Claims, claiming
from pipeline_errors import CompileError

ZERO, ONE = np.int32(0), np.int32(1)


def loop(g, initial, like, test, body):
    numbers = {"condSubgraphIndex": g.subgraph(test, *like), "bodySubgraphIndex": g.subgraph(body, *like)}
    return g.WHILE(*initial, options("While", **numbers), outputs=g.like(*like))


def either(g, flag, operands, like, results, then, otherwise):
    numbers = {
        "thenSubgraphIndex": g.subgraph(then, *like),
        "elseSubgraphIndex": g.subgraph(otherwise, *like),
    }
    return g.IF(flag, *operands, options("If", **numbers), outputs=g.like(*results))


def less(g, left, right):
    return g.LESS(left, right, dtype=np.bool_)


def running_sums():
    """A recurrence as the converter writes it: two counters, and a list that is sliced and joined."""
    g, rows = Graph(), floats(4, 3)
    x, join = g.input(rows, name="x", dynamic=[0]), options("Concatenation")

    def test(g, steps, i, total, sums, x):
        shape = g.SHAPE(x, options("Shape", outType=2), dtype=np.int32)
        return [g.LOGICAL_AND(less(g, steps, np.int32(100)), less(g, i, g.GATHER(shape, ZERO)))]

    def body(g, steps, i, total, sums, x):
        total, following = g.ADD(total, g.GATHER(x, i)), g.ADD(i, ONE)
        head = g.SLICE(sums, ints(0, 0), g.CONCATENATION(g.RESHAPE(i, ints(1)), ints(-1), join))
        tail = g.SLICE(sums, g.CONCATENATION(g.RESHAPE(following, ints(1)), ints(0), join), ints(-1, -1))
        return (
            g.ADD(steps, ONE),
            following,
            total,
            g.CONCATENATION(head, g.RESHAPE(total, ints(1, 3)), tail, join),
            x,
        )

    initial = [ZERO, ZERO, np.zeros(3, np.float32), g.ZEROS_LIKE(x), x]
    return g.model(*loop(g, initial, [ZERO, ZERO, rows[0], rows, rows], test, body)[1:4])


def test_a_counted_loop_that_fills_a_list_never_waits(driver):
    artifact = compiled(model := running_sums(), shapes=[{"x": ((1, 150), 3)}])
    assert not any(control.waits for control in artifact.manifest.entry_points[0].controls)
    ours = pipeline.load(artifact)
    for x in (floats(1, 3), floats(7, 3), floats(120, 3)):
        assert_same(ours(x), oracle(model, [x]))


@pytest.mark.models
def test_a_loop_that_the_data_ends_and_one_that_grows_and_a_branch(driver):
    g, row = Graph(), floats(3)
    x = g.input(row)

    def is_small(g, y):
        return less(g, g.SUM(g.ABS(y), ints(0)), np.float32(20))

    doubled = loop(g, [x], [row], lambda g, y: [is_small(g, y)], lambda g, y: [g.ADD(y, y)])
    _, grown = loop(
        g,
        [ONE, x],
        [ZERO, row],
        lambda g, i, y: [less(g, i, np.int32(6))],
        lambda g, i, y: [
            g.ADD(np.int32(2), i),
            g.CONCATENATION(y, np.float32([7]), options("Concatenation")),
        ],
    )
    chosen = either(g, is_small(g, x), [x], [row], [row], lambda g, y: [g.NEG(y)], lambda g, y: [y])
    ours = loaded(model := g.model(doubled, grown, chosen))
    for given in (row, row * 100):
        assert_same(ours(given), oracle(model, [given]))


def counter():
    """Two signatures share a total, which a loop and a branch assign. A third variable is only read."""
    g, row = Graph(), np.float32([1, 2, 3])
    peek = Graph(g)

    def read(g, handle):
        return g.READ_VARIABLE(handle, dtype=np.float32, shape=[3])

    def initialize(g):
        g.ASSIGN_VARIABLE(g.handle("total"), row, outputs=0)
        g.ASSIGN_VARIABLE(g.handle("factor"), g.NEG(row), outputs=0)
        return []

    def grow(g, total):
        g.ASSIGN_VARIABLE(total, g.ADD(read(g, total), read(g, g.handle("factor"))), outputs=0)
        return [g.constant(ONE)]

    def body(g, i, count, total):
        step = either(
            g, less(g, i, np.int32(2)), [total], ["RESOURCE"], [ONE], grow, lambda g, _: [g.constant(ONE)]
        )
        return g.ADD(i, step), count, total

    first = options("CallOnce", initSubgraphIndex=g.subgraph(initialize))
    for graph in (g, peek):
        graph.CALL_ONCE(first, outputs=0)
    before = read(g, total := g.handle("total"))
    initial = [ZERO, g.input(ONE, name="count"), total]
    steps, *_ = loop(g, initial, [ZERO, ZERO, "RESOURCE"], lambda g, i, count, _: [less(g, i, count)], body)
    g.signature("advance", before=before, steps=steps)
    peek.signature("peek", y=peek.MUL(peek.input(row, name="x"), read(peek, peek.handle("total"))))
    return g.model()


def test_variables_are_state_that_signatures_share(driver):
    ours, theirs = loaded(model := counter()), interpreter(model)
    assert list(ours.state()) == ["total"]
    peek = ("peek", {"x": floats(3)})
    for key, feeds in [
        peek,
        ("advance", {"count": np.array(3, np.int32)}),
        peek,
        ("advance", {"count": np.array(ZERO)}),
    ]:
        assert_same(ours[key](**feeds), theirs.get_signature_runner(key)(**feeds).values())
    ours.reset()
    assert ours.state()["total"].tolist() == [1, 2, 3]


def test_a_variable_keeps_its_shape():
    g = Graph()
    for size in (2, 3):
        g.ASSIGN_VARIABLE(g.handle("v"), x := g.input(floats(size)), outputs=0)
    with pytest.raises(CompileError, match=r"the variable v is float32\[3\], and cannot become float32\[2\]"):
        lowered(g.model(x))


def test_an_op_that_is_refused_in_a_loop_leaves_the_variables_usable():
    g = Graph()

    def body(g, x):
        g.ASSIGN_VARIABLE(g.handle("v"), x, outputs=0)
        return [
            g.op(
                "FlexTensorListStack",
                g.op("FlexTensorListReserve", x, b"", dtype="VARIANT"),
                b"",
                dtype=np.int32,
            )
        ]

    last = loop(g, [g.input(ONE)], [ONE], lambda g, x: [less(g, x, ONE)], body)
    with pytest.raises(CompileError, match=r"(?s)runs TensorListReserve in TensorFlow.*TensorListStack"):
        compiled(g.model(last, g.NEG(g.READ_VARIABLE(g.handle("v"), dtype=np.int32))))


def test_a_composite_stays_whole_for_a_plugin_that_names_it():
    g, x = Graph(), floats(2)
    table = options(
        "StableHLOComposite",
        name="odml.flip",
        decompositionSubgraphIndex=g.subgraph(lambda g, x: [g.NEG(x)], x),
        compositeAttributes=list(flexbuffers.Dumps({"epsilon": 0.5})),
    )
    model = g.model(g.STABLEHLO_COMPOSITE(g.input(x), table, shape=x.shape))
    assert "arith.negf" in str(lowered(model))
    with claiming(Claims(frozenset({"litert.odml.flip"}))):
        assert '"litert.odml.flip"(%arg0) {epsilon = 5.0' in str(import_model(model))
