"""Which layers a model has, and that their weights stay packed down to the artifact."""

import numpy as np
import pytest

import pipeline
from dialect_passes import Registry, find_layers
from onnx_import import graphs as onnx
from pipeline._reference.model import ReferenceModel
from pipeline._runtime.base_model import as_list
from pipeline._tools.report.summary import memory_bytes
from quantizer.layer_cases import CASES, ids, named, normal
from support.command import command
from support.iree import compile_for_iree, run_on_iree
from support.marks import repeated_rows, repeats

QUICK = [name for name in CASES if name.startswith(("onnx", "litert"))]
# The most bits that a weight takes, with its share of the scales and biases, and the outputs' most error.
LIMITS = {"int8": (10, 0.02), "int4": (6.4, 0.25), "f16": (17.5, 0.002)}


def described(module):
    return {layer.name: "{} {}x{}".format(layer.kind, *layer.shape) for layer in find_layers(module)}


def error(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def everywhere(scheme):
    return pipeline.Recipe(layers={"*": scheme})


@pytest.mark.parametrize("name", repeats(list(CASES), quick=QUICK))
def test_each_layer_is_found_under_its_own_name(name):
    case = CASES[name]()
    assert described(pipeline.lower(case.source, "import-model", **case.options)) == case.layers


ROWS = [(name, scheme) for name in CASES for scheme in LIMITS]
ON_EVERY_RUN = [("onnx_tied_across_a_loop", "int4"), ("onnx_batches", "int8")]


@pytest.mark.parametrize(("name", "scheme"), repeated_rows(ROWS, quick=[*map(ROWS.index, ON_EVERY_RUN)]))
def test_weights_are_stored_packed_and_once(name, scheme, driver):
    case, (most_bits, most_error) = CASES[name](), LIMITS[scheme]
    artifact = pipeline.compile(
        case.source, target=driver.target, quantize=everywhere(scheme), **case.options
    )
    count = sum(np.prod([*map(int, layer.split()[1].split("x"))]) for layer in case.layers.values())
    assert 8 * memory_bytes(artifact.manifest)["weight_bytes"] <= most_bits * count
    assert not any(kernel.kind.endswith("f32") for kernel in artifact.manifest.kernels)
    with pipeline.load(artifact) as model:
        assert error(as_list(model[case.entry](*case.inputs))[0], case.expected) < most_error


def test_a_lookup_decodes_only_its_rows():
    g = onnx.Graph()
    model = g.model(g.Gather(normal(1000, 96).astype("f2"), g.input(ids(1000, 4))))
    artifact = pipeline.compile(model, target="portable", quantize="int4")
    assert memory_bytes(artifact.manifest)["arena_bytes"] < 4096


@pytest.mark.parametrize(
    "phase", repeats(["import-model", "imported", "optimized", "linalg"], quick=["linalg"])
)
def test_emitted_text_compiles_on_to_the_same_artifact(phase, tmp_path):
    """Before the pass, the text takes the recipe by the model's names."""
    source, path = CASES["onnx_linears"]().source, tmp_path / "model.mlir"
    recipe = pipeline.Recipe("int4", {"fc": "float", "/mlp/up/MatMul": "int8", "heads": "int4"})
    options = {"target": "portable", "precision": "f16"}
    direct = pipeline.compile(source, quantize=recipe, **options)
    path.write_text(str(pipeline.lower(source, phase, quantize=recipe, **options)))
    again = pipeline.compile(path, target="portable", quantize=recipe if phase == "import-model" else None)
    assert [*map(bytes, again.shaders)] == [*map(bytes, direct.shaders)]
    assert again.manifest.buffers == direct.manifest.buffers


def test_names_survive_printing(tmp_path):
    case, path = CASES["onnx_fused_layers"](), tmp_path / "model.mlir"
    path.write_text(str(pipeline.lower(case.source, "imported")))
    assert described(pipeline.lower(path, "import-model")) == case.layers


@pytest.mark.models
@pytest.mark.parametrize("scheme", LIMITS)
@pytest.mark.parametrize("name", ["onnx_linears", "onnx_convolutions"])
def test_iree_runs_the_quantized_model(name, scheme, tmp_path):
    case = CASES[name]()
    lower = lambda phase: pipeline.lower(case.source, phase, quantize=everywhere(scheme))  # noqa: E731
    (result,) = run_on_iree(compile_for_iree(lower("linalg"), tmp_path), "main", case.inputs, 1)
    assert error(result, ReferenceModel(lower("imported"))(*case.inputs)) < 1e-5
    assert error(result, case.expected) < LIMITS[scheme][1]


def _fourier_basis(g):
    return g.DFT(g.input(normal(2, 64, 1)), None, np.int64(1))


def _attention_mask(g):
    slopes = -np.abs(np.arange(64) - np.arange(64)[:, None]) * np.float32(0.1)
    return g.Add(g.input(normal(64, 64)), np.where(np.tri(64), slopes, -1e4).astype("f4"))


def _anchors(g):
    return g.Add(g.input(normal(2, 64, 64)), np.indices((64, 64), np.float32) + 0.5)


def _sampling_grid(g):
    return g.Add(g.input(normal(64, 64, 2)), np.indices((64, 64), np.float32).T / 32 - 1)


def _rotary_tables(g):
    angles = np.outer(np.arange(256), 0.7 ** np.arange(16)).astype("f4")
    x, positions = g.input(normal(1, 4, 5, 32)), g.input(ids(256, 1, 5))
    return g.microsoft("RotaryEmbedding", x, positions, np.cos(angles), np.sin(angles))


def _scales_of_a_quantized_table(g):
    codes, scales = onnx.codes(onnx.ml_dtypes.int4, 200, 256), onnx.scales(200, 8)
    return g.microsoft("GatherBlockQuantized", codes, g.input(ids(200, 5)), scales, block_size=32)


def _first_state_of_a_loop(g):
    x = g.input(normal(64, 64))
    return onnx.loop(g, g.input(np.int64(2)), None, [normal(64, 64)], lambda _, on, h: [on, g.MatMul(h, x)])[
        0
    ]


@pytest.mark.parametrize(
    "define",
    [
        *(_fourier_basis, _attention_mask, _anchors, _sampling_grid, _rotary_tables),
        *(_scales_of_a_quantized_table, _first_state_of_a_loop),
    ],
)
def test_other_constants_are_no_layers(define):
    g = onnx.Graph()
    assert described(pipeline.lower(g.model(define(g)), "import-model")) == {}


def test_a_model_with_nothing_to_quantize_says_why():
    g = onnx.Graph()
    weights = g.DequantizeLinear(onnx.codes(np.int8, 64, 64), np.float32(0.1))
    with pytest.warns(UserWarning, match="nothing in this model was quantized: .* already quantized"):
        pipeline.lower(g.model(g.MatMul(g.input(normal(2, 64)), weights)), "imported", quantize="int4")
    g = onnx.Graph()
    with pytest.warns(UserWarning, match="no linear, convolution or embedding"):
        pipeline.lower(g.model(g.Relu(g.input(normal(2, 64)))), "imported", quantize="int8")


def test_the_pass_checks_its_options_and_is_no_rewrite():
    with pytest.raises(pipeline.UsageError, match="the scheme must be one of"):
        Registry().create("quantize-model{scheme=int3}")
    with pytest.raises(pipeline.UsageError, match="as in head:float, and not 'head'"):
        Registry().create("quantize-model{layers=head}")
    with pytest.raises(pipeline.UsageError, match="--quantize SCHEME"):
        pipeline.lower(CASES["onnx_linears"]().source, "optimized", passes=["quantize-model"])


def test_explain_lists_each_layer(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(CASES["onnx_linears"]().source.SerializeToString())
    flags = "--quantize", "int8", "--emit", "optimized", "--explain", "--target", "portable"
    output = command("compile", path, *flags, "-o", tmp_path / "model.mlir").succeeded()
    assert "/mlp/up/MatMul (300 x 96) becomes int8" in output


def test_precision_f16_halves_the_weights_whatever_their_range(driver):
    """Some output channels are past f16's largest number, some under its smallest, and so is one input's."""
    rows, x, g = np.float32(10.0) ** np.linspace(-12, 8, 96, dtype="f4"), normal(3, 128), onnx.Graph()
    weights = normal(96, 128) * rows[:, None]
    weights[:, 0] *= 1e-6
    x[:, 0] *= 1e6
    model = g.model(g.Gemm(g.input(x), named(g, "fc", weights), transB=1))
    artifact = pipeline.compile(model, target=driver.target, precision="f16")
    assert memory_bytes(artifact.manifest)["weight_bytes"] < 0.52 * weights.nbytes
    with pipeline.load(artifact) as loaded:
        assert error(loaded(x) / rows, x.astype("f8") @ weights.T / rows) < 5e-4


def test_the_default_precision_keeps_f32():
    assert "f16" not in str(pipeline.lower(CASES["onnx_linears"]().source, "imported"))


@pytest.mark.parametrize("precision", repeats(["f16", "int8"], quick=["f16"]))
def test_verify_passes_with_weights_in_f16(precision, driver):
    g = onnx.Graph()
    model = g.model(g.MatMul(g.input(normal(3, 64)), normal(64, 32)))
    assert pipeline.verify(model, precision=precision, target=driver.target).passed


def test_a_table_of_indices_in_floats_is_no_layer():
    g = onnx.Graph()
    indices = g.Cast(g.Gather(ids(500, 80, 32).astype("f4"), g.input(ids(80, 3))), to=7)
    model = g.model(g.Gather(named(g, "words", normal(500, 32)), indices))
    assert described(pipeline.lower(model, "imported")) == {"words": "embedding 500x32"}
