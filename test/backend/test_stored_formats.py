"""Weights in the formats of GGUF, GPTQ and AWQ, against those formats' own definitions."""

import tracemalloc

import gguf
import ml_dtypes
import numpy as np
import pytest

import dialect_passes
import pipeline
from backend.harness import compiled, kinds, parsed, run, size_of, target_of
from backend.stored import FORMATS, GGML, assert_same_bits, ggml_bytes, gptq, layers, random_matrix
from backend.targets import H100, as_gpu, opcodes
from pipeline._frontends.llm import weights
from pipeline._frontends.llm.weights import layers as builders
from pipeline._reference import Reference
from pipeline.runtime import Device
from pipeline_errors import CompileError, InputError, ModelError, UsageError
from support.cases import relative_error
from support.marks import repeated_rows, repeats
from support.tools import validate_shaders

RANDOM = np.random.default_rng(0)


def inputs(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def every_row(*matrices):
    """A module that looks up each row of these, and its input."""
    rows = np.arange(matrices[0].shape[0], dtype=np.int32)
    return layers(lambda x: [weights.lookup(matrix, x) for matrix in matrices], rows), rows


def values_of(matrix):
    module, rows = every_row(matrix)
    return Reference(module).run([rows])[0]


def linear_of(matrix, x):
    return layers(lambda x: [weights.linear(x, matrix)], x)


def check_linear(kind, rows, device, target=None, config=None, tolerance=1e-5, **options):
    (matrix, values), x = random_matrix(kind, 40, 512), inputs(rows, 512)
    artifact = compiled(linear_of(matrix, x), target or target_of(device), config, **options)
    validate_shaders(artifact.shaders, "cooperative_matrix" in artifact.manifest.features)
    assert relative_error(run(artifact, x, device=device), x.astype(float) @ values.T) < tolerance
    return artifact


def test_any_bytes_decode_bit_for_bit_in_the_reference():
    """Subnormal and infinite numbers are among them. A NaN need only be one."""
    types = [gguf.GGMLQuantizationType[kind] for kind in GGML]
    sizes = [gguf.GGML_QUANT_SIZES[kind] for kind in types]
    data = [RANDOM.integers(0, 256, (128, 512 // size * nbytes), np.uint8) for size, nbytes in sizes]
    module, rows = every_row(*(weights.from_gguf(*pair, 512) for pair in zip(GGML, data, strict=True)))
    for actual, stored, kind in zip(Reference(module).run([rows]), data, types, strict=True):
        with np.errstate(all="ignore"):
            expected = gguf.dequantize(stored, kind)
        assert_same_bits(*(np.where(np.isnan(x), np.float32("nan"), x) for x in (actual, expected)))


def test_every_format_decodes_bit_for_bit_on_a_device(each_device):
    matrices, values = zip(*(random_matrix(kind, 16, 512, largest=np.inf) for kind in FORMATS), strict=True)
    module, rows = every_row(*matrices)
    dialect_passes.optimize(module)
    results = run(compiled(module, target_of(each_device)), rows, device=each_device)
    for actual, expected in zip(results, values, strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"bits": 2, "version": 2},
        {"bits": 3, "shuffled": True},
        {"bits": 4, "group_size": -1},
        {"bits": 4, "group_size": 64, "shuffled": True},
        {"bits": 8, "group_size": 16},
    ],
    ids=str,
)
def test_gptq_of_any_width_and_order(options):
    (matrix, values), x = gptq(32, 160, **options), inputs(3, 160)
    assert_same_bits(values_of(matrix), values)
    assert relative_error(Reference(linear_of(matrix, x)).run([x])[0], x @ values.T) < 1e-5


def test_gptq_whose_zero_points_are_all_in_the_middle_stores_none():
    codes, scales = np.full((16, 64), 0x76543210, np.int32), inputs(4, 64).astype(np.float16)
    matrix = weights.from_gptq(codes, np.full((4, 8), 0x77777777, np.int32), scales, bits=4, group_size=32)
    assert_same_bits(values_of(matrix), (np.arange(128) % 8 - 8) * scales.T.repeat(32, 1).astype("f4"))
    assert size_of(compiled(linear_of(matrix, inputs(1, 128))), "weights") == codes.nbytes + scales.nbytes


@pytest.mark.parametrize(("scheme", "kind"), [("int4", "Q4_0"), ("int8", "Q8_0")])
def test_floats_are_rounded_as_llama_cpp_rounds_them(scheme, kind):
    floats, number = inputs(24, 96).astype(ml_dtypes.bfloat16), gguf.GGMLQuantizationType[kind]
    # Ties, a group of zeros, and a last group that is not whole.
    floats[0, :32], floats[1, :32], floats[:, 90:] = [127, *np.arange(-15, 16) + 0.5], 0, 0
    expected = gguf.dequantize(gguf.quantize(floats.astype(np.float32), number), number)
    assert_same_bits(values_of(weights.quantized(floats[:, :90], scheme)), expected[:, :90])


@pytest.mark.parametrize("kind", repeats(FORMATS, quick=["Q5_0", "Q4_K", "BF16"]))
@pytest.mark.parametrize("rows", [1, 5])
def test_a_linear_on_this_device(kind, rows, device):
    assert len(kinds(check_linear(kind, rows, device))) == 1


@pytest.mark.parametrize("kind", repeats(FORMATS, quick=["Q5_0", "Q2_K"]))
@pytest.mark.parametrize("profile", ["nvidia", "intel", "apple"])
def test_one_row_on_a_gpu(kind, profile, device):
    """These three unpack codes in different ways."""
    artifact = check_linear(kind, 1, device, as_gpu(device, profile))
    assert 'pipeline.config = "vector ' in artifact.manifest.problems


def test_the_place_of_each_code_is_known_at_compile_time():
    (shader,) = compiled(linear_of(random_matrix("Q4_0", 16, 512)[0], inputs(1, 512)), H100).shaders
    assert not opcodes(shader)["OpSDiv"]


@pytest.mark.parametrize("kind", repeats(FORMATS, quick=["Q6_K"]))
@pytest.mark.parametrize("profile", ["software", "nvidia"])
def test_staged_tiles(kind, profile, device):
    config = {"variant": "staged", "rows": 4, "columns": 2, "row_tiles": 2, "depth": 4, "stage": 8}
    artifact = check_linear(kind, 11, device, as_gpu(device, profile), config)
    assert 'pipeline.config = "staged ' in artifact.manifest.problems


@pytest.mark.parametrize("kind", repeats(FORMATS, quick=["Q5_K"]))
def test_many_rows_use_matrices(kind, matrix_driver):
    device = Device()
    artifact = check_linear(kind, 19, device, as_gpu(device), {"stage": 2}, 2e-3, precision="f16")
    assert "cooperative_matrix" in artifact.manifest.features


@pytest.mark.parametrize("kind", repeats(GGML, quick=["Q5_0", "Q3_K"]))
def test_a_linear_and_a_tied_lookup_take_little_more_than_the_file(kind):
    data, rows = ggml_bytes(kind, 64, 768), np.zeros(1, np.int32)
    matrix = weights.from_gguf(kind, data, 768)
    module = layers(lambda x: [weights.linear(weights.lookup(matrix, x), matrix)], rows)
    assert size_of(compiled(module), "weights") <= 1.04 * data.nbytes


def test_formats_that_files_mix_share_a_dispatch_on_a_gpu():
    def dispatches(*formats):
        matrices = [random_matrix(kind, 64, 256)[0] for kind in formats]
        module = layers(lambda x: [weights.linear(x, matrix) for matrix in matrices], inputs(1, 256))
        return kinds(compiled(module, H100)).total()

    assert dispatches("Q4_K", "Q6_K") == dispatches("Q5_0", "Q8_0") == 1


def test_a_matrix_too_large_to_bind_is_cut_once_for_both_of_its_uses(device, monkeypatch):
    monkeypatch.setattr(builders, "_PIECE_BYTES", 64 * 36)
    (matrix, values), rows = random_matrix("Q4_0", 160, 64), np.array([0, 63, 64, 128, 159], np.int32)
    module = layers(lambda x: [found := weights.lookup(matrix, x), weights.linear(found, matrix)], rows)
    artifact = compiled(module, target_of(device))
    found, products = run(artifact, rows, device=device)
    assert_same_bits(found, values[rows])
    assert relative_error(products, values[rows] @ values.T) < 1e-5
    assert size_of(artifact, "weights") < 1.1 * 160 * 36
    for wrong in (-1, 160):
        with pytest.raises(InputError, match="out of range"):
            run(artifact, np.full_like(rows, wrong), device=device)


@pytest.mark.parametrize(
    ("kind", "shape"),
    repeated_rows([("Q6_K", (3, 256)), ("F16", (3, 2, 256)), ("shuffled", (3, 256))], quick=[0]),
)
def test_experts_are_decoded_where_they_are_read(kind, shape, device):
    made = (
        gptq(16, 256, n, shuffled=True) if kind == "shuffled" else random_matrix(kind, 16, 256, n)
        for n in range(4)
    )
    (matrices, values), x = zip(*made, strict=True), inputs(*shape)
    chosen = np.array([[3, 0], [1, 3], [2, 2]], np.int32)
    module = layers(lambda x, chosen: [weights.experts(x, matrices, chosen)], x, chosen)
    artifact = compiled(module, as_gpu(device), precision="f16")
    expected = (np.stack(values)[chosen] * x.reshape(3, -1, 1, 256)).sum(-1)
    assert relative_error(run(artifact, x, chosen, device=device), expected) < 1e-5
    assert size_of(artifact, "arena") < chosen.size * 16 * 256


def test_the_ir_can_be_printed_and_compiled_again(device):
    (matrix, values), x = random_matrix("Q5_1", 32, 256), inputs(1, 256)
    artifact = compiled(parsed(str(linear_of(matrix, x))), target_of(device))
    assert kinds(artifact) == {"linear_w5": 1} and size_of(artifact, "weights") == 32 * 256 * 6 // 8
    assert relative_error(run(artifact, x, device=device), x @ values.T) < 1e-5


def test_compiling_and_saving_hold_the_weights_once(tmp_path):
    data, x = RANDOM.integers(0, 256, (8, 512, 8 * 144), np.uint8), inputs(1, 2048)
    matrices = weights.from_gguf("Q4_K", data, 2048).split(8)
    artifact = compiled(
        layers(lambda x: [weights.linear(x, matrix) for matrix in matrices], x),
        config={"columns": 1, "depth": 8},
    )
    tracemalloc.start()
    artifact.save(tmp_path / "model.vkm")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < data.nbytes / 2
    assert not any(source.others.any() for source in artifact.data.sources.values())
    assert pipeline.Artifact.read(tmp_path / "model.vkm").data == artifact.data


def test_changes_to_a_private_mapping_are_kept(tmp_path):
    np.zeros((4, 2048), np.float32).tofile(tmp_path / "weights")
    mapped = np.memmap(tmp_path / "weights", np.float32, "c", shape=(4, 2048))
    mapped += 1
    assert values_of(weights.from_array(mapped)).all() and mapped.all()


WORDS, SCALES = np.zeros((8, 16), np.int32), np.ones((2, 16), np.float16)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: weights.from_gguf("IQ2_XS", WORDS, 256), CompileError, "type IQ2_XS"),
        (lambda: weights.from_gguf("Q4_0", WORDS, 32), ModelError, "not whole rows of 32"),
        (lambda: weights.from_array(WORDS), ModelError, r"not int32\[8, 16\]"),
        (lambda: weights.quantized(SCALES, "int3"), UsageError, "'int3'"),
        (lambda: values_of(weights.quantized(SCALES * np.inf, "int8")), ModelError, "not finite"),
        (lambda: weights.from_gptq(WORDS, WORDS, SCALES, bits=5, group_size=32), CompileError, "5 bits"),
        (
            lambda: weights.from_gptq(WORDS, WORDS, SCALES, bits=4, group_size=32),
            ModelError,
            r"shape \[2, 2\]",
        ),
        (
            lambda: weights.from_gptq(WORDS, WORDS[:2, :2], SCALES, bits=4, group_size=16),
            ModelError,
            "2 rows of",
        ),
        (lambda: weights.from_awq(WORDS, WORDS[:2], SCALES, group_size=4), ModelError, r"shape \[2, 128\]"),
        (lambda: linear_of(weights.from_array(SCALES), inputs(1, 8)), ModelError, "do not fit"),
    ],
)
def test_tensors_that_do_not_fit_their_format_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
