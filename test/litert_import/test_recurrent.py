import numpy as np
import pytest

from litert_import.graphs import (
    Graph,
    assert_same,
    interpreter,
    loaded,
    oracle,
)
from litert_import.recurrent_layers import LAYERS, integer_lstm
from pipeline import CompileError
from support.marks import repeats

EVERY_LAYER = [layer for layers in LAYERS.values() for layer in layers]


def check_two_calls(g, *outputs, device="vulkan"):
    """The second starts from the states that the first left."""
    model = g.model(*outputs)
    theirs, ours = interpreter(model), loaded(model, device)
    for _ in range(2):
        assert_same(ours(*g.feeds.values()), oracle(theirs, g.feeds))


@pytest.mark.models
@pytest.mark.parametrize("layer", EVERY_LAYER)
def test_a_float_layer_goes_on_from_its_state(driver, layer):
    g = Graph()
    check_two_calls(g, layer(g, np.float32))


@pytest.mark.models
@pytest.mark.parametrize("is_asymmetric", [False, True])
@pytest.mark.parametrize("layer", EVERY_LAYER)
def test_a_hybrid_layer_quantizes_its_input_and_its_state(driver, layer, is_asymmetric):
    g = Graph()
    check_two_calls(g, layer(g, np.int8, asymmetricQuantizeInputs=is_asymmetric))


@pytest.mark.parametrize("power", repeats(range(-15, -8), quick=[-11]))
def test_an_integer_lstm_gives_the_same_codes(driver, power):
    g = Graph()
    y = integer_lstm(g, power, cell_clip=1.5 * (power % 2), is_coupled=power % 3 == 0)
    check_two_calls(g, y, device="reference" if power % 2 else "vulkan")


def test_an_integer_lstm_with_peepholes_is_refused():
    g = Graph()
    with pytest.raises(CompileError, match=r"no peepholes.*quantize only its weights"):
        loaded(g.model(integer_lstm(g, -12, has_peepholes=True)))
