from litert_import.graphs import Graph, floats


def test_a_model_of_one_op(driver):
    g = Graph()
    g.check(g.NEG(g.input(floats(2, 3))), g.NEG(floats(4)))
