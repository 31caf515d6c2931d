"""Signatures, shapes, weights, and what is refused."""

import io
import zipfile

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import pipeline
from litert_import.graphs import (
    Graph,
    Quant,
    assert_same,
    check,
    codes,
    compiled,
    floats,
    interpreter,
    ints,
    loaded,
    lowered,
    options,
    oracle,
    sparse,
)
from pipeline_errors import CompileError, UsageError


def weight_bytes(artifact):
    return sum(buffer.size for buffer in artifact.manifest.buffers if buffer.kind == "weights")


def two_signatures():
    first, weights = Graph(), floats(64, 32)
    second = Graph(first)
    shared = first.constant(weights)
    x, y = first.input(floats(1, 32), name="x", dynamic=[0]), first.input(floats(64), name="bias")
    first.signature("project", z=first.FULLY_CONNECTED(x, shared, y), a=first.NEG(y))
    same = second.tensor(np.float32, weights.shape, buffer=first.table.tensors[shared.index].buffer)
    second.signature("fixed", z=second.FULLY_CONNECTED(second.input(floats(2, 32), name="x"), same, None))
    # Converters sort a signature's names.
    first.file.signatureDefs[0].inputs.reverse()
    return first.model()


def test_each_signature_is_an_entry_point_and_shares_its_weights(driver):
    artifact = compiled(model := two_signatures(), shapes=[{"x": ((1, 4), 32)}])
    ours, theirs = pipeline.load(artifact), interpreter(model)
    assert repr(ours) == "<Model project(x: float32[1..4x32], bias: float32[64]), fixed(x: float32[2x32])>"
    assert weight_bytes(artifact) == 64 * 32 * 4
    for key, feeds in {
        "project": {"x": floats(3, 32), "bias": floats(64)},
        "fixed": {"x": floats(2, 32)},
    }.items():
        expected = theirs.get_signature_runner(key)(**feeds)
        assert_same(ours[key](**feeds), [expected[port.name] for port in ours[key].outputs])


def test_without_signatures_the_ports_have_their_tensors_names_made_distinct():
    g = Graph()
    x, y, z = (g.input(floats(2), name=name) for name in ("serving_default_x:0", "y", "z"))
    g.table.tensors[y.index].name, g.table.tensors[z.index].name = "", "serving_default_x:0"
    total = g.ADD(g.SUB(x, y), z)
    main = check(g.model(total, total, x), g.feeds, device="reference")["main"]
    assert [port.name for port in main.inputs] == ["serving_default_x:0", "arr_1", "serving_default_x:0_2"]
    assert [port.name for port in main.outputs] == ["t4", "t4_1", "serving_default_x:0"]


def flattening():
    """As converters write a `Flatten` and an einsum: with shapes that are computed."""
    g = Graph()
    x = g.input(floats(1, 1, 2, 3), name="x", dynamic=[0, 1])
    shape = g.SHAPE(x, options("Shape", outType=schema.TensorType.INT32), dtype=np.int32)
    batch = g.STRIDED_SLICE(shape, ints(0), ints(1), ints(1), options("StridedSlice", shrinkAxisMask=1))
    rest = g.REDUCE_PROD(g.GATHER(shape, ints(1, 2, 3)), ints(0))
    flat = g.RESHAPE(
        x, g.PACK(g.MUL(batch, np.int32(2)), g.FLOOR_DIV(rest, np.int32(2)), options("Pack", valuesCount=2))
    )
    return g.model(flat, g.RESHAPE(x, g.UNSORTED_SEGMENT_PROD(shape, ints(0, 0, 1, 1), np.int32(2))))


def test_computed_shapes_fold_to_formulas_of_the_ranges(driver):
    artifact = compiled(model := flattening(), shapes=[{"x": ((1, 3), (1, 5), 2, 3)}])
    assert not artifact.manifest.entry_points[0].controls
    ours = pipeline.load(artifact)
    for x in (floats(1, 1, 2, 3), floats(2, 4, 2, 3)):
        assert_same(ours(x), oracle(model, [x]))


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({}, (1, 1, 2, 3)),
        ({"dims": {"batch": (1, 4)}}, (3, 1, 2, 3)),
        ({"shapes": [{"x": (2, 2, 4, 5)}]}, (2, 2, 4, 5)),
    ],
    ids=["the file's sizes", "--dim batch", "a static axis resized"],
)
def test_input_shapes(settings, shape):
    check(flattening(), [floats(*shape)], device="reference", **settings)


def test_an_input_of_unknown_rank_takes_any_shape():
    g = Graph()
    check(
        g.model(g.NEG(g.input(floats(), name="x"))), [floats(2, 3)], device="reference", shapes={"x": (2, 3)}
    )


def test_a_shape_of_another_rank_is_refused():
    with pytest.raises(UsageError, match="--shape x=2x2 does not fit"):
        compiled(flattening(), shapes=[{"x": (2, 2)}])


def test_f16_weights_stay_f16(driver):
    g = Graph()
    weights = g.DEQUANTIZE(floats(64, 32).astype(np.float16), dtype=np.float32)
    model = g.check(g.FULLY_CONNECTED(g.input(floats(2, 32)), weights, None))
    assert weight_bytes(compiled(model)) == 64 * 32 * 2


def test_sparse_weights():
    g, dense = Graph(), floats(8, 12) * (floats(2, 3) > 0).repeat(4, 0).repeat(4, 1) * (floats(8, 12) > -1)
    x = g.input(floats(2, 12))
    formats = [((0, 1), {}), ((1, 0), {}), ((0, 1, 2), {1: 4}), ((0, 1, 2, 3), {0: 2, 1: 4})]
    results = [g.ADD(g.DENSIFY(sparse(g, dense, *format_)), np.float32(0)) for format_ in formats]
    model = g.model(*results, g.FULLY_CONNECTED(x, sparse(g, dense, *formats[2]), None))
    results = check(model, g.feeds, device="reference")(*g.feeds.values())
    for result in results[:-1]:
        np.testing.assert_array_equal(result, dense)


def test_narrow_weights_and_scales_of_blocks():
    g, scales = Graph(), np.float16([[0.5, 2], [0.25, 3], [1, 4]])
    nibbles, pairs, blocks = (
        codes(ml_dtypes.int4, 3, 3),
        codes(ml_dtypes.int2, 3, 3),
        codes(ml_dtypes.int4, 3, 64),
    )
    given = [(nibbles, Quant(0.5)), (pairs, Quant([1, 2, 3], axis=1)), (blocks, Quant(scales, block=32))]
    model = g.model(*(g.DEQUANTIZE(g.constant(*pair), dtype=np.float32) for pair in given))
    factors = [0.5, np.float32([1, 2, 3]), scales.repeat(32, 1)]
    expected = [array.astype(np.float32) * factor for (array, _), factor in zip(given, factors, strict=True)]
    assert_same(loaded(model, "reference")(), expected, tolerance=0)


def test_weights_behind_the_flatbuffer_and_an_appended_zip():
    g, weights, archive = Graph(), floats(5), io.BytesIO()
    total = g.ADD(g.input(floats(5)), weights)
    g.file.buffers[-1] = schema.BufferT(None, 4096, weights.nbytes)
    with zipfile.ZipFile(archive, "w") as metadata:
        metadata.writestr("labels.txt", "cat\ndog")
    check(
        g.model(total).ljust(4096, b"\0") + weights.tobytes() + archive.getvalue(),
        g.feeds,
        device="reference",
    )


def test_one_error_names_every_op_that_is_refused():
    g = Graph()
    body = Graph(g)
    body.returns(body.op("Inner", body.input(floats(2)), b""))
    unknown = g.op("Mystery", g.op("Mystery", g.input(floats(2)), b""), b"")
    call = options("StableHLOComposite", name="test.inner", decompositionSubgraphIndex=body.index)
    last = g.op("FlexErf", g.STABLEHLO_COMPOSITE(unknown, call), b"")
    g.op("Unused", last, b"")
    with pytest.raises(CompileError) as refusal:
        compiled(g.model(last))
    assert str(refusal.value).splitlines()[:3] == [
        "t1 (Mystery): the custom op Mystery is not supported (and 1 more)",
        "t1 (Inner): the custom op Inner is not supported",
        "t4 (FlexErf): it runs Erf in TensorFlow, which is not supported. "
        "Convert the model without SELECT_TF_OPS",
    ]
    assert "Unused" not in str(refusal.value)


def test_an_unknown_op_stays_opaque_with_its_options_and_scales():
    g = Graph()
    x = g.input(codes(np.int8, 1, 4), Quant(0.5, 3), "x", dynamic=[0])
    y = g.op("Shuffle", x, bytes(flexbuffers.Dumps({"groups": 2})), shape=(-1, 8))
    text = str(lowered(g.model(y), shapes=[{"x": (3, 4)}]))
    assert "(%arg0) {groups = 2 : i64, pipeline.elements = (!quant.uniform<i8:f32, 5.000000e-01:3>)" in text
    assert "(tensor<3x4xi8>) -> tensor<3x8xi8>" in text
    with pytest.raises(CompileError, match=r"its shapes are known only for an operand of \[None, 4\]"):
        lowered(g.model(y), shapes=[{"x": (3, 5)}])


def test_a_shape_for_no_input_lists_those_of_every_signature():
    first = Graph()
    for g, key, name in ((first, "encode", "audio"), (Graph(first), "decode", "tokens")):
        g.signature(key, y=g.NEG(g.input(floats(2), name=name)))
    with pytest.raises(pipeline.UsageError, match=r"encode: .* are audio \[2\]\ndecode: .* are tokens \[2\]"):
        pipeline.lower(first.model(), "imported", shapes={"token": (2,)})
