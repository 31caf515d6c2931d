"""Kernels rely on nothing that Vulkan leaves to the device."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from backend.harness import compiled, dispatches, module_of, parsed, run, target_of
from backend.linears import Linear, check
from backend.targets import H100, as_gpu, opcodes
from frontends.harness import Function
from pipeline._artifact import Artifact
from pipeline._tensor_ops.attention import attention
from pipeline._tensor_ops.tensor import Tensor
from pipeline.runtime import Device
from pipeline_errors import DeviceError
from pipeline_ir import build
from pipeline_ir.halves import Halves
from pipeline_ir.predicates import compare
from pipeline_kernels import PROFILES
from support import spirv
from support.drivers import DISGUISED, LAVAPIPE_26
from support.tools import validate_shaders

SMALL_MATRICES = {"variant": "matrix", "rows": 1, "columns": 1, "workgroup": 8, "stage": 1}


def elementwise(formula, element, *inputs):
    return module_of(lambda *values: build.elementwise(values, element, formula), *inputs)


def divide(a, b):
    return build.apply("arith.divf", a, b)


def declaring(artifact, features):
    return Artifact(replace(artifact.manifest, features=features), artifact.shaders, artifact.data)


@pytest.mark.parametrize("target", ["portable", "nvidia"])
def test_every_quotient_is_correctly_rounded(target, disguised):
    random, whole = np.random.default_rng(0), np.arange(1, 257, dtype="f4")
    anything = random.integers(1 << 23, 255 << 23, (2, 100_000), np.int32).view("f4")
    anything *= random.choice(np.float32([-1, 1]), anything.shape)
    # Mantissas next to a power of two are the hardest.
    ends = (
        np.array(np.meshgrid(*[np.arange(-40, 40, dtype="i4") + (127 << 23)] * 2)).reshape(2, -1).view("f4")
    )
    specials = np.float32(np.meshgrid(*[[0, -0.0, 3, -np.inf, np.inf, np.nan]] * 2)).reshape(2, -1)
    x, y = np.concatenate([[3 * whole, whole], anything, ends, specials], 1)
    result = run(compiled(elementwise(divide, "f32", x, y), target), x, y, device=disguised())
    with np.errstate(all="ignore"):
        # A device may flush what is subnormal.
        is_edge = (abs(x / y) < 2.0**-125) & (x != 0) & np.isfinite(y) | np.isclose(
            np.log2(abs(x / y.astype("f8"))), 128, atol=1
        )
        assert_array_equal(result[~is_edge], (x / y)[~is_edge])


def test_a_dynamic_scale_is_pytorchs_own(disguised):
    def scale(x):
        return torch.ops.quantized_decomposed.choose_qparams_symmetric.tensor(x, -128, 127, 1e-6, torch.int8)[
            0
        ]

    inputs = torch.randn(30, 16, generator=torch.Generator().manual_seed(0))
    model = pipeline.load(pipeline.compile(Function(scale), (inputs[0],), "portable"), disguised())
    assert [model(x).item() for x in inputs] == [scale(x).item() for x in inputs]


@pytest.mark.parametrize("function", [torch.nn.SiLU(), torch.nn.Softmax(-1)])
def test_a_quotient_of_exponentials_is_not_worth_correcting(function):
    artifact = pipeline.compile(Function(function), (torch.ones(4, 64),), "amd")
    assert not any(opcodes(shader)["OpConvertFToS"] for shader in artifact.shaders)


def test_a_build_that_trusts_the_cpus_division_is_refused_by_a_gpu(disguised):
    x = np.arange(1, 257, dtype="f4")
    artifact = compiled(elementwise(divide, "f32", x, x), target_of(Device()))
    assert (run(artifact, 3 * x, x) == 3).all()
    gpu = disguised()
    with pytest.raises(DeviceError, match="needs the feature exact_division"):
        run(artifact, 3 * x, x, device=gpu)
    assert (run(declaring(artifact, ()), 3 * x, x, device=gpu) != 3).any()


def test_shuffles_stay_within_the_least_subgroup(disguised):
    gpu = disguised()
    assert (gpu.info.subgroup_size, gpu.info.min_subgroup_size, gpu.info.matrix_shapes) == (32, 8, ())
    linear = Linear("w4", 1, 2048, 64)
    assert check(linear, gpu).manifest.min_subgroup == 8
    with pytest.raises(DeviceError, match=r"invocations in a subgroup \(it has 8\)"):
        check(linear, gpu, target="nvidia")


@pytest.mark.parametrize("workgroup", [4, 8, 64])
def test_a_shuffle_finds_its_neighbours_whatever_their_local_ids(workgroup, disguised):
    config = {"variant": "registers", "lanes": 4, "workgroup": workgroup}
    assert check(Linear("w8", 3, 256, 70), disguised(), config).manifest.min_subgroup == 4


def test_a_subgroup_finds_its_matrices_whatever_its_local_ids(use_driver):
    use_driver(with_matrices(), validate=False)
    artifact = check(Linear("w8a8", 37, 64, 45), Device(), SMALL_MATRICES | {"workgroup": 32, "row_tiles": 2})
    assert "cooperative_matrix" in artifact.manifest.features


@pytest.mark.parametrize("profile", PROFILES)
def test_infinities_and_nan_survive_on_every_profile(profile, disguised):
    x = np.float32([1, -2, np.nan, np.inf, -np.inf])

    def formula(x):
        masked = build.apply(
            "arith.select", compare("olt", x, build.scalar(0, "f32")), build.scalar(-np.inf, "f32"), x
        )
        floored = build.apply("arith.maximumf", build.apply("math.exp", masked), build.scalar(0, "f32"))
        return build.apply("arith.select", compare("une", floored, floored), build.scalar(7, "f32"), floored)

    artifact = compiled(elementwise(formula, "f32", x), profile)
    assert ("preserve_infinity" in artifact.manifest.features) == (profile != "portable")
    assert_allclose(run(artifact, x, device=disguised()), [np.e, 0, 7, np.inf, 0], 1e-6)


@pytest.mark.parametrize("target", ["portable", "amd", "a750"])
def test_every_half_loads_exactly_where_the_device_flushes_subnormals(target, disguised):
    x = np.arange(1 << 16, dtype="u2").view("f2")
    artifact = compiled(elementwise(lambda x: build.convert(x, "f32"), "f32", x), target)
    assert bool(opcodes(artifact.shaders[0])["OpExtInst"]) == (target != "portable")
    result, is_nan = run(artifact, x, device=disguised()), np.isnan(x)
    assert_array_equal(np.isnan(result), is_nan)
    assert_array_equal(result[~is_nan].view("u4"), x[~is_nan].astype("f4").view("u4"))


@pytest.mark.parametrize("halves", [Halves.MAY_OVERFLOW, Halves.FIT])
def test_attention_flushes_subnormal_values_only_where_the_front_end_allows_it(halves, disguised):
    def body(*inputs):
        return attention(*map(Tensor.of, inputs), halves=halves).value

    gpu, values = disguised(), np.float16([3e-5, -1e-6, 1, -2]) * np.ones((1, 8, 1), "f2")
    inputs = np.ones((1, 1, 4), "f4"), np.ones((1, 8, 4), "f2"), values
    result = run(compiled(module_of(body, *inputs), target_of(gpu)), *inputs, device=gpu)
    assert_allclose(result[0, 0], [0, 0, 1, -2] if halves == Halves.FIT else values[0, 0].astype("f4"), 1e-6)


def with_matrices(**changes):
    """Debian's lavapipe has none."""
    disguise = replace(DISGUISED.disguise, varies_subgroups=False, **changes)
    return replace(LAVAPIPE_26, name=DISGUISED.name, target="auto", disguise=disguise)


def test_the_operands_of_matrices_round_to_the_nearest_half(use_driver):
    use_driver(with_matrices(), validate=False)
    gpu, linear = Device(), Linear("w8", 32, 32, 32)
    linear.codes[:], linear.scales, linear.bias[:] = np.eye(32)[:, None], np.ones((32, 1, 1), "f4"), 0
    x = np.random.default_rng(0).normal(size=(32, 32)).astype("f4")
    for missing in ((), ("round_float16",)):
        target = as_gpu(gpu).without(frozenset(missing))
        artifact = compiled(linear.module(), target, SMALL_MATRICES, precision="f16")
        assert "cooperative_matrix" in artifact.manifest.features
        assert_array_equal(run(artifact, x, device=gpu), x.astype("f2"))


def test_vulkan_1_2_runs_its_own_matrices(use_driver):
    use_driver(with_matrices(version=(1, 2)), validate=False)
    artifact = check(Linear("w8a8", 32, 64, 32), Device(), SMALL_MATRICES)
    assert "cooperative_matrix" in artifact.manifest.features


@pytest.mark.parametrize(("element", "target"), [("i64", "portable"), ("f64", "auto")])
def test_a_store_stays_within_its_binding(element, target, device):
    x = np.ones(16_385, "i4")
    module = elementwise(lambda x: build.convert(x, element), element, x)
    artifact = compiled(module, target_of(device) if target == "auto" else target)
    # A software driver drops a store past a binding, so the kernel gets longer ones.
    (entry,), (dispatch,) = artifact.manifest.entry_points, dispatches(artifact)
    longer = tuple(
        replace(binding, span=replace(binding.span, size=binding.span.size + 64))
        for binding in dispatch.bindings
    )
    roomy = replace(
        artifact.manifest,
        buffers=tuple(replace(buffer, size=buffer.size + 64) for buffer in artifact.manifest.buffers),
        entry_points=(replace(entry, dispatches=(replace(dispatch, bindings=longer),)),),
    )
    with pipeline.load(Artifact(roomy, artifact.shaders, artifact.data), device, cache=False) as model:
        assert (model(x) == 1).all()
        memory = [buffer.read(0, buffer.size) for buffer in model._program.buffers]
    for span in (binding.span for binding in dispatch.bindings):
        memory[span.buffer][span.offset : span.offset + span.size] = 0
    assert not any(contents.any() for contents in memory)


def marks(artifact):
    """How many float ops of a kernel may not be merged, and how many may."""
    found = spirv.instructions(artifact.shaders[0])
    ops = {x[1] for opcode, x in found if opcode in (spirv.F_ADD, spirv.F_SUB, spirv.F_MUL)}
    return len(ops & spirv.unmergeable(found)), len(ops - spirv.unmergeable(found))


@pytest.mark.parametrize("rows", [1, 16])
def test_a_sum_of_products_may_be_merged(rows):
    """At most the bias's addition stays marked, for each element of a tile."""
    marked, free = marks(compiled(Linear("w4 asymmetric", rows, 1024, 64).module()))
    assert marked <= rows < free


def test_the_models_own_ops_round_one_by_one(disguised):
    a, b, c = np.random.default_rng(0).normal(size=(3, 999)).astype("f4")

    def formula(a, b, c):
        return build.apply("arith.addf", build.apply("arith.mulf", a, b), c)

    artifact = compiled(elementwise(formula, "f32", a, b, c))
    assert_array_equal(run(artifact, a, b, c, device=disguised()), a * b + c)
    assert marks(compiled(elementwise(lambda *x: build.apply("arith.addf", *x), "f32", a, b)))[0] == 0


def test_a_bit_field_becomes_a_float_by_an_unmerged_subtraction():
    found = spirv.instructions(compiled(Linear("w4", 1, 1024, 64).module(), H100).shaders[0])
    subtractions = {x[1] for opcode, x in found if opcode == spirv.F_SUB}
    assert subtractions and subtractions <= spirv.unmergeable(found)


def scatter(element, count, width):
    new, old, at = (
        f"tensor<{count}x{width}x{element}>",
        f"tensor<999x{width}x{element}>",
        f"tensor<{count}x1xi32>",
    )
    return parsed(f"""func.func @main(%new: {new}, %old: {old}, %at: {at}) -> {old} {{
      %y = tensor.scatter %new into %old[%at] scatter_dims([0]) unique : ({new}, {old}, {at}) -> {old}
      return %y : {old}
    }}""")


@pytest.mark.parametrize(("element", "dtype"), [("i8", "i1"), ("f16", "f2"), ("i64", "i8")])
def test_of_two_updates_to_one_place_one_wins_whole(element, dtype, each_device):
    """SwiftShader has no narrow stores, so it takes the atomics."""
    rivals = np.array({"i8": [0x0F, 0x70], "f16": [0.75, 2], "i64": [1, 1 << 32]}[element], dtype)
    random, old = np.random.default_rng(0), np.full((999, 3), 5, dtype)
    # Each odd row gets nine updates in a row, so that rivals run at the same moment.
    new, at = random.choice(rivals, (499 * 9, 3)), np.arange(1, 999, 2, dtype="i4").repeat(9)[:, None]
    artifact = compiled(scatter(element, *new.shape), target_of(each_device))
    validate_shaders(artifact.shaders)
    result = run(artifact, new, old, at, device=each_device)
    assert np.isin(result[1::2], rivals).all() and (result[::2] == 5).all()
    if element == "i64":
        # Halves mix only by chance. They cannot where the rivals agree on one whole update.
        new = np.arange(new.size).reshape(new.shape) * (1 << 32 | 1)
        won = run(artifact, new, old, at, device=each_device)[1::2, None]
        assert (new.reshape(-1, 9, 3) == won).all(2).any(1).all()


def test_parts_of_words_are_stored_directly_or_by_relaxed_atomics():
    assert not any("Atomic" in x for s in compiled(scatter("i8", 9, 3), "amd").shaders for x in opcodes(s))
    found = spirv.instructions(compiled(scatter("i8", 9, 3)).shaders[-1])
    constants = {x[1]: x[2] for opcode, x in found if opcode == spirv.CONSTANT}
    assert {constants[x[4]] for opcode, x in found if opcode in spirv.ATOMICS} == {0}
