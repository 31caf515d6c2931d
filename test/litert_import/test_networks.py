from copy import copy
from functools import cache

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import BuiltinOperator, TensorType

from litert_import import networks
from litert_import.graphs import assert_same, loaded, oracle
from litert_import.schemes import SCHEMES, packed, unpacked
from pipeline._runtime.base_model import as_list

# LiteRT warns that keeping every tensor takes memory.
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
    # LiteRT has no reference kernel for blockwise weights.
    resolver = OpResolverType["BUILTIN_WITHOUT_DEFAULT_DELEGATES" if "blockwise" in scheme else "BUILTIN_REF"]
    session = Interpreter(
        model_content=network.model,
        experimental_op_resolver_type=resolver,
        experimental_preserve_all_tensors=True,
    )
    (expected,) = oracle(session, network.inputs)
    assert len(np.unique(expected)) > 4
    model, rounded = cut_at_roundings(network.model)
    theirs = [*map(session.get_tensor, rounded)]
    result, *ours = as_list(loaded(model, device)(*network.inputs.values(), *theirs))
    assert_same(result, [expected])
    for own, other in zip(ours, theirs, strict=True):
        assert np.abs(own.astype(int) - other).max() <= 1
        assert np.mean(own != other) < 0.02


def cut_at_roundings(model):
    """The quantizer leaves some ops in float, and their last bit can change a code of the next QUANTIZE.

    So each such QUANTIZE gives one more output, and its readers take a new input in its place. All else must
    be equal. Gives the model, and those inputs' tensors.
    """
    file, rounded = unpacked(model), []
    graph, file.signatureDefs = file.subgraphs[0], None
    for operator in graph.operators:
        is_quantize = file.operatorCodes[operator.opcodeIndex].builtinCode == BuiltinOperator.QUANTIZE
        if is_quantize and graph.tensors[operator.inputs[0]].type == TensorType.FLOAT32:
            rounded.append(operator.outputs[0])
            graph.tensors.append(twin := copy(graph.tensors[rounded[-1]]))
            twin.name, operator.outputs = twin.name + b"_computed", [len(graph.tensors) - 1]
            graph.inputs, graph.outputs = [*graph.inputs, rounded[-1]], [*graph.outputs, *operator.outputs]
    return packed(file) if rounded else model, rounded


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
