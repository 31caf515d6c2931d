"""Small LiteRT models for tests, and their results from LiteRT's reference kernels and from us.

g = Graph()
x = g.input(codes(np.int8, 2, 3), Quant(0.1, 3))
y = g.ADD(x, g.constant(codes(np.int8, 3), Quant(0.2)), options("Add"), quant=Quant(0.3, -1))
g.check(y)
"""

import math
from dataclasses import dataclass

import flatbuffers
import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import pipeline
from pipeline._reference.model import ReferenceModel
from pipeline._runtime.base_model import as_list
from support.ranges import poison

_RANDOM = np.random.RandomState(0)
_PACKED_BITS = {"int2": 2, "int4": 4, "uint4": 4}


def reseed(seed=0):
    """Called before each test, so that its arrays do not depend on which tests ran before it."""
    _RANDOM.seed(seed)


def floats(*shape):
    return np.asarray(_RANDOM.standard_normal(shape), np.float32)


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(_RANDOM.randint(limits.min, limits.max + 1, shape, np.int64)).astype(dtype)


def ints(*values):
    return np.array(values, np.int32)


@dataclass(frozen=True)
class Quant:
    """One scale, one for each index of `axis`, or one for each `block` elements along the last axis."""

    scale: object
    zero: object = 0
    axis: int = 0
    block: int = 0


@dataclass(frozen=True)
class Value:
    index: int
    dtype: np.dtype
    quant: Quant | None


def options(kind, **fields):
    """`options("Conv2D", strideW=1)` is the schema's `Conv2DOptionsT`."""
    return getattr(schema, f"{kind}OptionsT")(**fields)


class Graph:
    """`graph.ADD(a, b)` appends an operator and gives its output. An array becomes a constant.

    `Graph(parent)` is another subgraph of the same file, whose number is `index`.
    """

    def __init__(self, parent=None):
        self.file = parent.file if parent else schema.ModelT(3, [], [], "test", [schema.BufferT()])
        self.table, self.index = schema.SubGraphT([], [], [], []), len(self.file.subgraphs)
        self.file.subgraphs.append(self.table)
        self.feeds = {}

    def tensor(self, dtype, shape=(), quant=None, name=None, **fields):
        """`dtype` may be the name of a LiteRT type. A size of -1 is dynamic. `fields` are the schema's."""
        kind = dtype if isinstance(dtype, str) else np.dtype(dtype).name.upper()
        quantization, index = quant and self._quantization(quant), len(self.table.tensors)
        fields = {
            "shapeSignature": list(shape) if -1 in shape else None,
            "quantization": quantization,
        } | fields
        name = f"t{index}" if name is None else name
        sizes = [abs(size) for size in shape]
        self.table.tensors.append(
            schema.TensorT(sizes, getattr(schema.TensorType, kind), name=name, **fields)
        )
        return Value(index, dtype if isinstance(dtype, str) else np.dtype(dtype), quant)

    def input(self, array, quant=None, name=None, dynamic=()):
        """`dynamic` lists the axes that the file leaves open. Their default sizes are the array's."""
        name = name or f"input{len(self.feeds)}"
        self.feeds[name] = array = np.asarray(array)
        signature = [-1 if axis in dynamic else size for axis, size in enumerate(array.shape)]
        value = self.tensor(
            array.dtype, array.shape, quant, name, shapeSignature=signature if dynamic else None
        )
        self.table.inputs.append(value.index)
        return value

    def constant(self, array, quant=None, shape=None, **fields):
        array = np.asarray(array)
        self.file.buffers.append(schema.BufferT(_packed(array)))
        buffer = len(self.file.buffers) - 1
        return self.tensor(array.dtype, shape or array.shape, quant, buffer=buffer, **fields)

    def variable(self, dtype, shape, quant=None):
        """A recurrent op's state."""
        return self.tensor(dtype, shape, quant, isVariable=True)

    def op(self, name, *operands, dtype=None, quant=None, shape=(), outputs=1, version=1, intermediates=()):
        """An operand may be None. The last may be `options(...)`, or the bytes of a custom op's options.

        Each output has the first operand's type and scales, unless a `dtype` or `quant` is given.
        `outputs` is a count, or a list of `tensor`s. LiteRT works out their shapes, so few ops need one.
        """
        operator = schema.OperatorT(
            self._opcode(name, version), intermediates=[x.index for x in intermediates]
        )
        if operands and isinstance(operands[-1], bytes):
            *operands, custom = operands
            operator.customOptions = list(custom)
        elif operands and type(operands[-1]).__name__.endswith("OptionsT"):
            *operands, table = operands
            kind = type(table).__name__[:-1]
            union = "" if hasattr(schema.BuiltinOptions, kind) else "2"
            setattr(operator, f"builtinOptions{union}", table)
            number = getattr(getattr(schema, f"BuiltinOptions{union}"), kind)
            setattr(operator, f"builtinOptions{union}Type", number)
        values = [x if x is None or isinstance(x, Value) else self.constant(x) for x in operands]
        if isinstance(outputs, int):
            if dtype is None and outputs:
                dtype, quant = values[0].dtype, quant or values[0].quant
            outputs = [self.tensor(dtype, shape, quant) for _ in range(outputs)]
        operator.inputs = [-1 if value is None else value.index for value in values]
        operator.outputs = [value.index for value in outputs]
        self.table.operators.append(operator)
        return outputs[0] if len(outputs) == 1 else outputs

    def __getattr__(self, name):
        if not name.isupper():
            raise AttributeError(name)
        return lambda *operands, **settings: self.op(name, *operands, **settings)

    def subgraph(self, define, *like):
        """The number of a new one. `define` takes it and inputs like these arrays, and gives its outputs.

        The name of a type, such as "RESOURCE", stands for an input of that type.
        """
        inner = Graph(self)
        inputs = [inner.tensor(x) if isinstance(x, str) else inner.input(x) for x in like]
        inner.table.inputs = [value.index for value in inputs]
        return inner.returns(*define(inner, *inputs))

    def like(self, *arrays):
        """Tensors for the outputs of an op that runs subgraphs."""
        return [self.tensor(x) if isinstance(x, str) else self.tensor(x.dtype, x.shape) for x in arrays]

    def handle(self, name):
        return self.VAR_HANDLE(options("VarHandle", container="", sharedName=name), dtype="RESOURCE")

    def returns(self, *outputs):
        """Ends a subgraph, and gives its number."""
        self.table.outputs = [value.index for value in outputs]
        return self.index

    def signature(self, key, **outputs):
        """Ends a subgraph that callers reach by this key."""
        inputs = [*map(schema.TensorMapT, self.feeds, self.table.inputs)]
        results = [schema.TensorMapT(name, value.index) for name, value in outputs.items()]
        table = schema.SignatureDefT(inputs, results, key, self.returns(*outputs.values()))
        self.file.signatureDefs = [*(self.file.signatureDefs or ()), table]

    def model(self, *outputs):
        """The file's bytes."""
        if outputs:
            self.returns(*outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.file.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def check(self, *outputs, **settings):
        check(model := self.model(*outputs), self.feeds, **settings)
        return model

    def _opcode(self, name, version):
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if number == schema.BuiltinOperator.CUSTOM else None
        self.file.operatorCodes.append(schema.OperatorCodeT(min(number, 127), custom, version, number))
        return len(self.file.operatorCodes) - 1

    def _quantization(self, quant):
        if quant.block:
            scales = self.constant(np.asarray(quant.scale, np.float16))
            return schema.QuantizationParametersT(
                detailsType=schema.QuantizationDetails.BlockwiseQuantization,
                details=schema.BlockwiseQuantizationT(scales.index, -1, quant.block),
            )
        scale = np.asarray(quant.scale, np.float32).ravel()
        zero = np.broadcast_to(quant.zero, scale.shape).astype(np.int64)
        return schema.QuantizationParametersT(scale=scale, zeroPoint=zero, quantizedDimension=quant.axis)


def sparse(graph, dense, order, blocks, quant=None):
    """A constant whose axes are stored in this order, the last as CSR. `blocks` has sizes by axis."""
    split = [
        size
        for axis, whole in enumerate(dense.shape)
        for size in (whole // blocks.get(axis, 1), blocks.get(axis, 1))
    ]
    axes = [*range(0, len(split), 2), *(2 * axis + 1 for axis in blocks)]
    unblocked = [axis for axis in range(len(split)) if axis not in axes]
    tree = dense.reshape(split).transpose([*(axes[level] for level in order), *unblocked])
    rows = tree.reshape(-1, tree.shape[dense.ndim - 1], math.prod(blocks.values()))
    is_stored = rows.any(2)
    levels = [schema.DimensionMetadataT(denseSize=size) for size in tree.shape[: len(order)]]
    segments, indices = np.cumsum([0, *is_stored.sum(1)]), is_stored.nonzero()[1]
    levels[dense.ndim - 1] = schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Uint16Vector,
        arraySegments=schema.Uint16VectorT(segments.tolist()),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT(indices.tolist()),
    )
    sparsity = schema.SparsityParametersT(list(order), list(blocks), levels)
    return graph.constant(rows[is_stored], quant, dense.shape, sparsity=sparsity)


def _packed(array):
    data = np.frombuffer(array.tobytes(), np.uint8)
    if bits := _PACKED_BITS.get(array.dtype.name):
        return np.packbits(
            np.unpackbits(data[:, None], axis=1, count=bits, bitorder="little"), bitorder="little"
        )
    return data


def interpreter(model):
    source = {"model_content": model} if isinstance(model, bytes) else {"model_path": str(model)}
    try:
        return Interpreter(**source, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    except ValueError:
        # Some ops have only one kernel, which the reference resolver leaves out.
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        return Interpreter(**source, experimental_op_resolver_type=resolver)


def oracle(model, inputs):
    """The first subgraph's outputs. `model` is bytes, a path, or an `interpreter` whose state goes on."""
    session = model if isinstance(model, Interpreter) else interpreter(model)
    pairs = list(zip(session.get_input_details(), _arrays(inputs), strict=True))
    for port, array in pairs:
        if tuple(port["shape"]) != array.shape:
            session.resize_tensor_input(port["index"], array.shape)
    session.allocate_tensors()
    for port, array in pairs:
        session.set_tensor(port["index"], array)
    session.invoke()
    # The bindings cannot read an empty tensor.
    return [
        session.get_tensor(port["index"]) if all(port["shape"]) else np.empty(port["shape"], port["dtype"])
        for port in session.get_output_details()
    ]


def compiled(model, **settings):
    return pipeline.compile(model, **settings)


def lowered(model, phase="imported", **settings):
    return pipeline.lower(model, phase, **settings)


def loaded(model, device="vulkan", **settings):
    if device == "reference":
        return ReferenceModel(lowered(model, **settings))
    return poison(pipeline.load(compiled(model, **settings)))


def assert_same(actual, expected, tolerance=1e-5):
    """Integers must be equal. For floats, `tolerance` is a share of the largest value."""
    for position, (ours, theirs) in enumerate(zip(as_list(actual), expected, strict=True)):
        unit = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if theirs.dtype.kind == "f" else 0
        label = f"output {position}"
        if unit:
            np.testing.assert_allclose(ours, theirs, 0, tolerance * float(unit), err_msg=label, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, label, strict=True)


def check(model, inputs, *, tolerance=1e-5, device="vulkan", **settings):
    """Compares one call with LiteRT's, and gives the loaded model. `settings` are `pipeline.compile`'s."""
    expected, ours = oracle(model, inputs), loaded(model, device, **settings)
    assert_same(ours(*_arrays(inputs)), expected, tolerance)
    return ours


def _arrays(inputs):
    return list(inputs.values() if isinstance(inputs, dict) else inputs)
