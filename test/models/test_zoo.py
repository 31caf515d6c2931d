"""Whole PyTorch models, through the command line and on the device."""

import copy
import math
import re
from functools import cache

import numpy as np
import pytest
import torch

import pipeline
import zoo
from dialect_passes import DEFAULT_PASSES
from pipeline._frontends.common.functions import module_ops
from support.cases import relative_error
from support.command import command
from support.marks import repeats
from support.tools import validate_shaders
from zoo import recommender

QUICK = ["mlp_int8", "unet_int8", "tiny_w4"]
DIALECTS = ["torch", "linalg-on-tensors"]
PACKED_KERNEL = re.compile(r"(linear|conv|depthwise)_w\d(a8)?")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("zoo")


@cache
def saved(name, folder):
    return zoo.build(name).save(folder)


@cache
def torch_mlir_output(name, dialect, folder):
    path = folder / f"{name}_{dialect}.mlir"
    path.write_text(zoo.build(name).torch_mlir_output(dialect))
    return path


def assert_matches(result, sample):
    assert (result.shape, result.dtype) == (sample.expected.shape, sample.expected.dtype)
    assert relative_error(result, sample.expected) <= sample.bound


def compile_and_run(sample, path, driver, *flags):
    """Returns the artifact, once its result is within the model's bound."""
    artifact, inputs, outputs = (path.with_suffix(suffix) for suffix in (".vkm", ".in.npz", ".out.npz"))
    np.savez(inputs, *sample.inputs)
    command("compile", path, "-o", artifact, "--target", driver.target, *flags).succeeded()
    command("run", artifact, "--inputs", inputs, "--outputs", outputs).succeeded()
    with np.load(outputs) as results:
        (result,) = results.values()
    assert_matches(result, sample)
    return pipeline.Artifact.read(artifact)


def assert_weights_meet_packed_kernels(sample, artifact):
    graph = copy.deepcopy(sample.program.graph)
    graph.eliminate_dead_code()
    layers = [
        node
        for node in graph.nodes
        if re.match(r"aten\.(linear|conv2d|mm|_int_mm)\.|out_dtype", str(node.target))
    ]
    (entry,) = artifact.manifest.entry_points
    packed = [
        dispatch
        for dispatch in entry.dispatches
        if PACKED_KERNEL.fullmatch(artifact.manifest.kernels[dispatch.kernel].kind)
    ]
    # Linears that share an input are one dispatch, whose problem lists them all.
    assert sum(dispatch.problem.count("+") + 1 for dispatch in packed) == len(layers) > 0


def bytes_of(artifact, kind):
    return sum(buffer.size for buffer in artifact.manifest.buffers if buffer.kind == kind)


def assert_memory_is_tight(sample, artifact, bits):
    quantized = unquantized = 0
    for weight in sample.model.parameters():
        if hasattr(weight, "qdata"):
            quantized += weight.numel() * bits // 8 + weight.scale.nbytes
        else:
            unquantized += weight.nbytes
    assert bytes_of(artifact, "weights") <= 1.1 * quantized + unquantized
    (entry,) = artifact.manifest.entry_points
    sizes = [(value, math.prod(value.shape) * np.dtype(value.dtype).itemsize) for value in entry.values]
    buffers = artifact.manifest.buffers
    peak = max(
        sum(
            size
            for value, size in sizes
            if value.first <= at <= value.last and buffers[value.span.buffer].kind == "arena"
        )
        for at in range(len(entry.dispatches))
    )
    assert bytes_of(artifact, "arena") <= 1.25 * peak


@pytest.mark.parametrize("name", repeats(zoo.MODELS, quick=QUICK))
def test_model_matches_pytorch(name, folder, driver):
    sample = zoo.build(name)
    artifact = compile_and_run(sample, saved(sample.name, folder), driver)
    validate_shaders(artifact.shaders)
    if not name.startswith("dlrm"):
        assert_weights_meet_packed_kernels(sample, artifact)
    if name in ("minilm_w8", "minilm_w4", "tiny_w4"):
        assert_memory_is_tight(sample, artifact, bits=int(name[-1]))


@pytest.mark.parametrize("name", repeats(zoo.MODELS, quick=["mlp_int8"]))
def test_model_passes_verify(name, folder, driver):
    path = saved(name, folder)
    command("verify", path, "--inputs", path.with_suffix(".inputs.npz")).succeeded()


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", repeats(["mlp_int8", "unet_int8", "minilm_w8"], quick=["mlp_int8"]))
def test_torch_mlir_output_matches_pytorch(name, dialect, folder, driver):
    sample = zoo.build(name)
    assert_weights_meet_packed_kernels(
        sample, compile_and_run(sample, torch_mlir_output(name, dialect, folder), driver)
    )


@pytest.mark.models
@pytest.mark.parametrize("name", repeats(["mlp_int8", "unet_x86"], quick=["mlp_int8"]))
def test_model_matches_on_every_driver(name, each_driver):
    sample = zoo.build(name)
    with pipeline.load(pipeline.compile(sample.imported, target=each_driver.target)) as model:
        assert_matches(model(*sample.inputs), sample)


@pytest.mark.parametrize(
    ("name", "dialect"),
    [("unet_int8", None), ("unet_x86", None), *(("unet_int8", dialect) for dialect in DIALECTS)],
)
def test_unet_concatenates_and_pools_in_integers(name, dialect, folder):
    source = torch_mlir_output(name, dialect, folder) if dialect else zoo.build(name).imported
    module = pipeline.lower(source, "optimized")
    ops = [op for op in module_ops(module) if op.name.endswith(("concat", "_max"))]
    assert any(op.name == "tensor.concat" for op in ops)
    assert {str(op.result.type.element_type) for op in ops} == {"i8"}


@pytest.mark.parametrize("keep", [(), ("--keep", "embedding_bag_byte_unpack")], ids=["decomposed", "kept"])
def test_dlrm_never_holds_a_float_table(keep, folder, driver):
    sample = zoo.build("dlrm_unpack")
    artifact = compile_and_run(sample, saved(sample.name, folder), driver, *keep)
    assert ("embedding_bag_byte_unpack" in [kernel.kind for kernel in artifact.manifest.kernels]) == bool(
        keep
    )
    float_table = recommender.ROWS * recommender.WIDTH * torch.float32.itemsize
    own = sum(tensor.nbytes for tensor in sample.model.state_dict().values())
    assert bytes_of(artifact, "weights") + bytes_of(artifact, "arena") < own + float_table / 2


@pytest.mark.parametrize("off", repeats(dict.fromkeys(pass_.name for pass_ in DEFAULT_PASSES), quick=[]))
def test_no_default_pass_adds_dispatches_or_bytes(off, folder):
    def work(passes):
        source = torch_mlir_output("unet_int8", "linalg-on-tensors", folder)
        [entry] = pipeline.compile(source, target="portable", passes=passes).manifest.entry_points
        return np.array([len(entry.dispatches), sum(dispatch.bytes_moved for dispatch in entry.dispatches)])

    assert (work(DEFAULT_PASSES) <= work([pass_ for pass_ in DEFAULT_PASSES if pass_.name != off])).all()
