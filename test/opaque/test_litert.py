"""`--keep` for LiteRT's ops."""

from litert_import.graphs import Graph, floats, lowered
from opaque.plugins import lowering


def test_an_op_is_kept_or_given_to_a_plugin():
    g = Graph()
    model = g.model(g.NEG(g.TANH(g.input(floats(3, 4)), shape=(3, 4))))
    assert "call @TANH" in str(lowered(model, keep=["TANH"]))
    assert '"litert.TANH"' in str(lowered(model, keep=["tfl.tanh"], passes=lowering("litert.TANH")))
