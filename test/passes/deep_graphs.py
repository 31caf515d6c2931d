"""Graphs of about a given number of ops, each in a shape that could make an optimiser quadratic."""

from passes.graph import Graph, params

Q, OTHER = params(0.05, 3), params(0.1, -128)


def shape_chain(g, ops):
    """One DQ and one Q, with nothing but shape ops between."""
    x = g.dq(g.codes(4, 6), Q)
    for _ in range(ops // 7):
        x = g.slice(g.pad(g.reshape(g.transpose(x, [1, 0]), [4, 6]), [0, 1], [0, 0]), slice(4), slice(6))
    return [g.q(x, Q)]


def cat_blocks(g, ops):
    """The cat with a slice and a quantize, over and over."""
    codes, rest = g.codes(2, 4), g.floats(2, 4)
    for _ in range(ops // 7):
        cat = g.cat([g.dq(codes, Q), rest], 1)
        codes, rest = g.slice(g.q(cat, Q), slice(2), slice(2, 6)), g.slice(cat, slice(2), slice(4, 8))
    return [codes, rest]


def shared_input(g, ops):
    """One float tensor joins every cat."""
    codes, extra = g.codes(2, 4), g.floats(2, 4)
    for _ in range(ops // 6):
        codes = g.slice(g.q(g.cat([g.dq(codes, Q), extra], 1), Q), slice(2), slice(2, 6))
    return [codes]


def nested_cats(g, ops):
    """As in a DenseNet: each cat is quantized, and is an input of the next."""
    x, piece, results = g.floats(1), g.dq(g.codes(1), Q), []
    for _ in range(ops // 4):
        x = g.cat([x, piece], 0)
        results.append(g.q(x, Q))
    return [*results, x]


def comb(g, ops):
    """A chain with a quantize at every link."""
    x, results = g.dq(g.codes(2, 3, 4), Q), []
    for _ in range(ops // 4):
        x = g.transpose(x, [1, 2, 0])
        results.append(g.q(x, Q))
    return results


def clamps_and_moves(g, ops):
    """Two passes must take turns, op by op, to bring the quantize to the top."""
    x = g.floats(2, 3)
    for _ in range(ops // 4):
        x = g.clamp(g.transpose(x, [1, 0]))
    return [g.q(x, OTHER)]


def fan_out(g, ops):
    x = g.dq(g.codes(4, 4), Q)
    return [g.q(g.transpose(x, [1, 0]) if index % 2 else x, OTHER) for index in range(ops // 3)]


def copies(g, ops):
    x = g.floats(2, 3)
    for _ in range(ops // 6):
        x = g.transpose(g.transpose(g.copy(x), [1, 0]), [1, 0])
    return [x]


SHAPES = (shape_chain, cat_blocks, shared_input, nested_cats, comb, clamps_and_moves, fan_out, copies)


def deep_graph(shape, ops):
    with Graph() as g:
        g.finish(*shape(g, ops))
    return g
