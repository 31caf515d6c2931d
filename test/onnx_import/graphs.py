"""Small ONNX graphs for tests, and their results from ONNX Runtime and from us."""

import itertools
import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import pipeline
from pipeline._frontends.common.functions import module_ops
from pipeline._reference.model import ReferenceModel
from pipeline._runtime.base_model import as_list
from support.ranges import poison

_RANDOM = np.random.RandomState(0)


def reseed():
    """Called before each test, so that its arrays do not depend on which tests ran before it."""
    _RANDOM.seed(0)


def floats(*shape):
    return np.asarray(_RANDOM.standard_normal(shape), np.float32)


def scales(*shape):
    return np.asarray(_RANDOM.uniform(0.02, 0.1, shape), np.float32)


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(_RANDOM.randint(limits.min, limits.max + 1, shape, np.int64)).astype(dtype)


class Graph:
    """`graph.Add(a, b)` appends a node and gives its output's name. An array becomes an initializer."""

    def __init__(self, opset=21):
        self.opset, self.feeds, self._numbers = opset, {}, itertools.count()
        self.proto = onnx.GraphProto(name="test")

    def input(self, array, name=None, dimensions=None):
        name = name or f"input{len(self.feeds)}"
        self.feeds[name] = array = np.asarray(array)
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.proto.input.append(helper.make_tensor_value_info(name, element, dimensions or array.shape))
        return name

    def node(self, op_type, *operands, outputs=1, **attributes):
        domain, _, op_type = op_type.rpartition(".")
        number = next(self._numbers)
        names = [f"{op_type}{number}_{index}" for index in range(outputs)]
        inputs = [self._name(operand) for operand in operands]
        self.proto.node.append(helper.make_node(op_type, inputs, names, domain=domain, **attributes))
        return names if outputs > 1 else names[0]

    def microsoft(self, op_type, *operands, **attributes):
        return self.node(f"com.microsoft.{op_type}", *operands, **attributes)

    def __getattr__(self, op_type):
        return lambda *operands, **attributes: self.node(op_type, *operands, **attributes)

    def subgraph(self, define, types=(), results=()):
        """`define` takes inputs of these types, adds nodes and gives the outputs, whose types may follow."""
        start, names = len(self.proto.node), [f"argument{next(self._numbers)}" for _ in types]
        outputs = [onnx.ValueInfoProto(name=self.Identity(output)) for output in define(*names)]
        for output, element in zip(outputs, results, strict=False):
            output.type.CopyFrom(_any_shape(element))
        inputs = [
            helper.make_value_info(name, type_ if isinstance(type_, onnx.TypeProto) else _any_shape(type_))
            for name, type_ in zip(names, types, strict=True)
        ]
        inner = helper.make_graph(self.proto.node[start:], "subgraph", inputs, outputs)
        del self.proto.node[start:]
        return inner

    def model(self, *outputs):
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self.proto, opset_imports=imports, ir_version=11)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model

    def check(self, *outputs, tolerance=0.0):
        """Against ONNX Runtime. `tolerance` is a share of the largest value, or for integers a count."""
        model = self.model(*outputs)
        pairs = zip(run_ours(model, self.feeds), run_onnx_runtime(model, self.feeds), strict=True)
        for actual, expected in pairs:
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            unit = np.abs(expected[np.isfinite(expected)]).max(initial=0) if expected.dtype.kind == "f" else 1
            np.testing.assert_allclose(
                actual.astype(np.float64), expected, rtol=0, atol=tolerance * float(unit)
            )
        return model

    def _name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        name = f"constant{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(operand), name))
        return name


def branches(g, then, otherwise):
    """The attributes of an `If`, from two functions that add nodes to the graph and give one output."""
    return {"then_branch": g.subgraph(lambda: [then()]), "else_branch": g.subgraph(lambda: [otherwise()])}


def loop(g, count, going, carried, step, sequences=()):
    """A `Loop`'s outputs. It carries floats, but for constants and at the positions of `sequences`."""
    types = [
        helper.make_tensor_type_proto(kind, []) for kind in (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)
    ]
    for position, value in enumerate(carried):
        dtype = np.dtype(np.float32) if isinstance(value, str) else value.dtype
        type_ = _any_shape(helper.np_dtype_to_tensor_dtype(dtype))
        types.append(helper.make_sequence_type_proto(type_) if position in sequences else type_)
    body = g.subgraph(step, types)
    outputs = g.node("Loop", count, going, *carried, body=body, outputs=len(body.output) - 1)
    return [outputs] if isinstance(outputs, str) else outputs


def scan(g, carried, sources, step, **attributes):
    body = g.subgraph(step, [onnx.TensorProto.FLOAT] * (len(carried) + len(sources)))
    attributes |= {"body": body, "num_scan_inputs": len(sources), "outputs": len(body.output)}
    return g.node("Scan", *carried, *sources, **attributes)


def _any_shape(element):
    return helper.make_tensor_type_proto(element, None)


def named_outputs(g, outputs):
    """The model whose outputs are these values, under these names."""
    g.proto.node.extend(helper.make_node("Identity", [value], [name]) for name, value in outputs.items())
    return g.model(*outputs)


def run_onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, feeds)


def run_ours(model, feeds):
    artifact = pipeline.compile(model, shapes=[{name: array.shape for name, array in feeds.items()}])
    results = pipeline.load(artifact)(*feeds.values())
    return results if isinstance(results, tuple) else (results,)


def loaded_on(device, model, **options):
    if device == "reference":
        return ReferenceModel(pipeline.lower(model, "imported", **options))
    return poison(pipeline.load(pipeline.compile(model, **options)))


def assert_matches(loaded, model, **feeds):
    for actual, expected in zip(as_list(loaded(**feeds)), run_onnx_runtime(model, feeds), strict=True):
        # After no steps, ONNX Runtime knows no more of a stack's shape than the body declares.
        actual = actual.ravel() if expected.shape == (0,) else actual
        np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=1e-5, strict=True)


def op_names(module):
    """Of the ops in the functions' bodies."""
    return [op.name for op in module_ops(module)]


def quantized_products(artifact):
    """How many linears and convolutions are on integer or packed kernels. A dispatch may hold several."""
    manifest = artifact.manifest
    kinds = [
        (manifest.kernels[dispatch.kernel].kind, dispatch) for dispatch in manifest.entry_points[0].dispatches
    ]
    return sum(
        dispatch.problem.count("+") + 1
        for kind, dispatch in kinds
        if re.match("(linear|conv|depthwise)_w", kind)
    )


def quantized_kernels(model):
    return quantized_products(pipeline.compile(model))
