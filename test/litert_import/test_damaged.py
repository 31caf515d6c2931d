"""A file that is not valid gets an error that says so."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from litert_import.damage import damaged, is_refused
from litert_import.graphs import Graph, Quant, compiled, floats, ints, options, sparse
from pipeline_errors import CompileError, ModelError
from support.marks import repeats


def cut_short(g, x):
    return g.model(g.ADD(x, floats(4)))[:-40]


def with_a_cycle(g, x):
    late = g.tensor(np.float32)
    g.NEG(g.ADD(x, late), outputs=[late])
    return g.model(late)


def recursive(g, x):
    return g.model(g.STABLEHLO_COMPOSITE(x, options("StableHLOComposite", decompositionSubgraphIndex=0)))


def with_calls_that_double(g, x):
    def twice(g, x):
        return [g.STABLEHLO_COMPOSITE(g.STABLEHLO_COMPOSITE(x, call), call)]

    number = g.subgraph(lambda g, x: [x], floats(4))
    for _ in range(25):
        call = options("StableHLOComposite", decompositionSubgraphIndex=number)
        number = g.subgraph(twice, floats(4))
    return g.model(*twice(g, x))


def with_a_bad_index(g, x):
    y = g.NEG(x)
    g.table.operators[0].inputs = [7]
    return g.model(y)


def with_weights_past_its_end(g, x):
    y = g.ADD(x, floats(4))
    g.file.buffers[-1] = schema.BufferT(None, 1 << 40, 16)
    return g.model(y)


def with_a_sparse_index_out_of_range(g, x):
    weights = sparse(g, floats(2, 4), (0, 1), {})
    g.table.tensors[weights.index].sparsity.dimMetadata[1].arrayIndices.values[0] = 4
    return g.model(g.DENSIFY(weights))


CASES = [
    (cut_short, "truncated or damaged"),
    (with_a_cycle, "'t1' is read before anything gives it a value"),
    (recursive, "call each other in a circle"),
    (with_calls_that_double, "over 1,000,000 operators"),
    (with_a_bad_index, "refers to tensor 7, but has 2"),
    (with_weights_past_its_end, "refers to data that ends at 1,099,511,627,792"),
    (with_a_sparse_index_out_of_range, "the sparse format of 't1' is not valid"),
    (lambda g, x: g.model(g.constant(floats(4), shape=(2, 3))), "has only 4 elements for"),
    (lambda g, x: g.model(g.constant(np.int8([1, 2, 3]), Quant([1, 2]))), "the list of scales of 't1'"),
    (lambda g, x: g.model(g.constant(floats(4), shape=(2**30, 2**30))), "past the limit"),
    (
        lambda g, x: g.model(g.FILL(np.ones(60_000, np.int32), np.float32(0), dtype=np.float32)),
        "cannot have 60000 axes",
    ),
    (lambda g, x: g.model(g.RESHAPE(x, ints(3))), "x is dynamic, and has the file's own sizes"),
]


@pytest.mark.parametrize(("build", "message"), CASES, ids=[message for _, message in CASES])
def test_the_error_names_the_cause(build, message):
    g = Graph()
    with pytest.raises((CompileError, ModelError), match=message):
        compiled(build(g, g.input(floats(4), name="x", dynamic=[0])))


def test_another_kind_of_file(tmp_path):
    (path := tmp_path / "model.tflite").write_text("<html>Not found</html>")
    with pytest.raises(ModelError, match="tflite is not a LiteRT model"):
        compiled(path)


@pytest.mark.parametrize("seeds", repeats([range(20), range(20, 1500)], quick=[range(20)]))
def test_random_damage_gives_an_import_or_a_clear_error(seeds):
    assert {is_refused(damaged(seed)) for seed in seeds} == {False, True}
