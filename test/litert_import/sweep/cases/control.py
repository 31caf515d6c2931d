"""The ops that run subgraphs, use variables, or only decode weights."""

import numpy as np

from litert_import.graphs import options, sparse
from litert_import.sweep.draw import generator

_SIDES = (lambda g, x: [g.NEG(x)], lambda g, x: [g.ADD(x, x)], lambda g, x: [g.ABS(x)])


def _operand(d):
    array = d.array("float32", tuple(map(int, d.shape())))
    return d.input(array), array


@generator("IF", "STABLEHLO_CASE")
def branches(d):
    (x, like), g = _operand(d), d.graph
    sides = [g.subgraph(side, like) for side in _SIDES]
    if d.op == "IF":
        selector, table = (
            np.bool_(d.chance()),
            options("If", thenSubgraphIndex=sides[0], elseSubgraphIndex=sides[1]),
        )
    else:
        selector, table = np.int32(d.between(-1, 3)), options("StablehloCase", branchSubgraphIndices=sides)
    return d.apply(d.setting(selector, selector.dtype), x, table, outputs=g.like(like))


@generator("WHILE")
def loops(d):
    (x, like), g, step = _operand(d), d.graph, np.int32(d.between(1, 3))
    types = step, step, like
    test = g.subgraph(lambda g, i, end, _: [g.LESS(i, end, dtype=np.bool_)], *types)
    body = g.subgraph(lambda g, i, end, y: [g.ADD(i, step), end, g.ADD(g.ABS(y), y)], *types)
    ends = d.setting(d.between(-2, 2)), d.setting(d.between(0, 7))
    return d.apply(
        *ends, x, options("While", condSubgraphIndex=test, bodySubgraphIndex=body), outputs=g.like(*types)
    )


@generator("STABLEHLO_COMPOSITE")
def composites(d):
    (x, like), g = _operand(d), d.graph
    number = g.subgraph(d.pick(*_SIDES), like)
    table = options(
        "StableHLOComposite", name="test.side", decompositionSubgraphIndex=number, compositeAttributes=[]
    )
    return d.apply(x, table, outputs=g.like(like))


@generator("VAR_HANDLE", "ASSIGN_VARIABLE", "READ_VARIABLE")
def variables(d):
    (x, like), g = _operand(d), d.graph
    g.ASSIGN_VARIABLE(handle := g.handle(f"v{x.index}"), x, outputs=0)
    return g.READ_VARIABLE(handle, outputs=g.like(like))


@generator("CALL_ONCE")
def first_values(d):
    (x, like), g = _operand(d), d.graph
    name = f"v{x.index}"
    number = g.subgraph(
        lambda g: g.ASSIGN_VARIABLE(g.handle(name), d.array("float32", like.shape), outputs=0)
    )
    d.apply(options("CallOnce", initSubgraphIndex=number), outputs=0)
    return g.ADD(x, g.READ_VARIABLE(g.handle(name), outputs=g.like(like)))


@generator("DENSIFY")
def sparse_constants(d):
    blocks = d.pick({}, {1: 4}, {0: 2, 1: 2})
    dense = d.array(
        d.pick("float32", "float16", "int8"), (2 * d.between(1, 3), 4 * d.between(1, 3)), edges=[0]
    )
    return d.apply(sparse(d.graph, dense, range(2 + len(blocks)), blocks))


@generator("DEQUANTIZE")
def halves(d):
    return d.apply(d.tensor("float16", d.shape()), dtype=np.float32)
