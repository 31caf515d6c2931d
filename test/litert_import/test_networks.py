from functools import cache

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from litert_import import networks
from litert_import.graphs import assert_same, loaded, oracle
from litert_import.schemes import SCHEMES

# The quantizer warns of its own way of calibrating.
pytestmark = pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")

SMALL = {
    "mobilenet": cache(
        lambda: networks.mobilenet(32, 0.5, [(1, 16, 1, 1), (6, 24, 2, 2), (6, 64, 1, 2)], 20)
    ),
    "unet": cache(lambda: networks.unet(24, 8, 2)),
    "transformer": cache(lambda: networks.transformer(20, 64, 2, 2, 100)),
}


def check_network(network, scheme, device="vulkan"):
    network = SCHEMES[scheme](network)
    session = network.model
    if "blockwise" in scheme:
        # LiteRT has no reference kernel for these.
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        session = Interpreter(model_content=network.model, experimental_op_resolver_type=resolver)
    (expected,) = oracle(session, network.inputs)
    assert len(np.unique(expected)) > 4
    assert_same(loaded(network.model, device)(*network.inputs.values()), [expected])


@pytest.mark.parametrize(
    ("shape", "scheme"),
    [("mobilenet", "int8"), ("unet", "dynamic_int8"), ("transformer", "weight_only_int4")],
)
def test_a_tiny_network(shape, scheme):
    check_network(networks.TINY[shape](), scheme, "reference")


@pytest.mark.models
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("shape", SMALL)
def test_each_network_in_each_scheme(driver, shape, scheme):
    check_network(SMALL[shape](), scheme)
