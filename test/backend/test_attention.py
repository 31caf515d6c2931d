"""The attention that GPUs get, run on lavapipe with its own subgroups and matrices."""

import math
import random
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pipeline
import pipeline_kernels
from backend.attentions import MASKS, Attention, check, uses_matrices
from backend.harness import compiled, dispatches, imported, kinds, module_of, parsed, run
from backend.targets import H100, as_gpu
from frontends.harness import Function
from onnx_import.graphs import Graph, floats
from pipeline._driver.assemble import isolate_dispatch
from pipeline._runtime.kernel_statistics import kernel_statistics
from pipeline._tensor_ops.attention import attention as tensor_attention
from pipeline._tensor_ops.attention import causal_mask
from pipeline._tensor_ops.tensor import Tensor
from pipeline.runtime import Device
from support.cases import relative_error
from support.drivers import RADV

HALF = np.float16


def launch(artifact):
    """The workgroups of the attention kernel, and how many dispatches it and those after it make."""
    steps = dispatches(artifact)
    first = next(n for n, x in enumerate(steps) if artifact.manifest.kernels[x.kernel].kind == "attention")
    return math.prod(steps[first].grid), len(steps) - first


def family(artifact):
    return re.search(r'pipeline.config = "(\w*attention)', artifact.manifest.problems)[1]


@pytest.mark.models
@pytest.mark.parametrize(
    ("attention", "profile"),
    [
        (Attention(3, 3, 1, 1000, 32, 32, "causal", 70), "nvidia"),
        (Attention(2, 2, 3, 523, 20, 12, "additive", 400), "amd"),
        (Attention(1, 2, 1, 512, 16, 16, "lowest", 300, HALF), "mali"),
    ],
    ids=["barely filled", "ragged", "finite mask"],
)
def test_few_queries_split_their_keys_and_give_the_same_bits_on_every_run(attention, profile, device):
    artifact = check(attention, device, as_gpu(device, profile))
    assert launch(artifact)[1] == 2
    with pipeline.load(artifact, device) as model:
        assert len({model(*attention.inputs).tobytes() for _ in range(3)}) == 1


@pytest.mark.parametrize(("groups", "heads", "depth"), [(3, 3, 64), (1, 1, 128)])
def test_one_query_over_many_keys_fills_a_large_gpu(groups, heads, depth):
    workgroups, count = launch(compiled(Attention(groups, heads, 1, 4096, depth, depth).module(), H100))
    assert workgroups >= 48 and count == 2


@pytest.mark.parametrize("profile", ["mali", "adreno"])
def test_a_mobile_gpu_splits_the_keys_within_its_memory(profile):
    artifact = compiled(Attention(3, 3, 1, 4096, 64, 64).module(), profile)
    assert launch(artifact)[1] == 2
    assert artifact.manifest.shared_memory <= pipeline_kernels.PROFILES[profile].max_shared_memory


def test_grouped_heads_share_a_workgroup_and_few_keys_take_one_dispatch():
    assert launch(compiled(Attention(3, 3, 1, 256, 64, 64).module(), H100)) == (3, 1)


@pytest.mark.parametrize(
    ("attention", "changes"),
    [
        (Attention(2, 3, 13, 70, 21, 7, "additive", 61, HALF), {}),
        pytest.param(
            Attention(1, 7, 1, 523, 20, 40, "window", 400), {"subgroup": 1}, marks=pytest.mark.models
        ),
        pytest.param(
            Attention(1, 1, 9, 37, 8, 12, "lowest", 30), {"registers": 64}, marks=pytest.mark.models
        ),
        pytest.param(Attention(2, 1, 11, 45, 40, 8), {}, marks=pytest.mark.models),
    ],
    ids=["ragged", "split, with no shuffles", "finite mask", "no mask"],
)
def test_many_rows_without_matrices_are_staged(attention, changes, device):
    artifact = check(attention, device, as_gpu(device, matrices=(), **changes))
    assert family(artifact) == "staged_attention"


@pytest.mark.parametrize(
    ("variant", "keys"),
    [
        pytest.param("attention", 200, marks=pytest.mark.models),
        pytest.param("attention", 900, marks=pytest.mark.models),
        ("staged_attention", 900),
        pytest.param("matrix_attention", 200, marks=pytest.mark.models),
        (None, 200),
    ],
)
def test_keys_before_a_window_are_not_read(variant, keys, matrix_driver):
    """Values that are NaN would show, since their weight of zero does not cancel them."""
    attention, device = Attention(1, 2, 9, keys, 8, 8, "window", keys - 30), Device()
    attention.inputs[2][:, :128] = np.nan
    target = as_gpu(device, parallelism=65536) if variant else "software"
    artifact = check(attention, device, target, variant and {"variant": variant}, precision="f16")
    assert launch(artifact)[1] == 1 + (keys > 256)


@pytest.mark.parametrize("window", [0, 5])
def test_a_causal_mask_needs_no_first_key_unless_it_has_a_window(window):
    def attend(*inputs):
        x, places = map(Tensor.of, inputs)
        return tensor_attention(x, x, x, [causal_mask(places, 12, window)]).value

    module = module_of(attend, np.zeros((2, 12, 8), np.float32), np.arange(12, dtype=np.int32))
    assert ("pipeline.first_key" in compiled(module, "amd").manifest.problems) == bool(window)


def test_an_edit_that_shows_keys_before_the_first_is_refused(tmp_path):
    module, path = Attention(1, 1, 2, 16, 8, 8, "window").module(), tmp_path / "edited.mlir"
    path.write_text(str(module))
    text = str(pipeline.lower(path, "form-attention", target="amd"))
    path.write_text(text.replace("arith.cmpi sge", "arith.cmpi sle"))
    with pytest.raises(pipeline.PipelineError, match="around a softmax"):
        pipeline.compile(path)


@pytest.mark.models
def test_every_condition_among_several_masks_narrows_the_keys(device):
    q, k, v = torch.randn(3, 2, 70, 8, generator=torch.manual_seed(0))
    age, bias = torch.arange(65, 70)[:, None] - torch.arange(70), torch.randn(2, 5, 70)
    inputs = (q[:, :5], k, v, age >= 9, torch.arange(70) >= 67, bias)

    def attend(q, k, v, is_old, is_padding, bias):
        logits = (q @ k.mT).masked_fill(is_old, -math.inf).masked_fill(is_padding, -math.inf)
        return (logits + bias).softmax(-1) @ v

    expected, artifact = attend(*inputs), compiled(imported(Function(attend), *inputs), "software")
    v[:, :48] = v[:, 67:] = math.nan
    assert relative_error(run(artifact, *inputs, device=device), expected) < 1e-5


@pytest.mark.models
@pytest.mark.parametrize(
    ("attention", "parallelism", "count"),
    [
        (Attention(1, 2, 19, 70, 6, 7, "additive", 50, HALF), 512, 1),
        (Attention(1, 3, 4, 300, 8, 8, "window", 280), 65536, 2),
    ],
    ids=["ragged", "split"],
)
def test_many_queries_on_matrices(attention, parallelism, count, matrix_driver):
    device = Device()
    precision = "f32" if attention.dtype == HALF else "f16"
    artifact = check(attention, device, as_gpu(device, parallelism=parallelism), precision=precision)
    assert uses_matrices(artifact) and launch(artifact)[1] == count


@pytest.mark.models
def test_a_block_may_be_too_short_for_every_subgroup(matrix_driver):
    device, config = Device(), {"variant": "matrix_attention", "workgroup": 32, "row_tiles": 1, "keys": 16}
    attention = Attention(1, 1, 11, 40, 8, 44, "causal", 35, HALF)
    assert "keys=16" in check(attention, device, as_gpu(device), config).manifest.problems


@pytest.mark.parametrize(
    ("dtype", "precision", "wanted"),
    [(HALF, "f32", True), (np.float32, "f16", True), (np.float32, "f32", False)],
)
def test_matrices_round_only_what_may_be_rounded(dtype, precision, wanted):
    module = Attention(1, 1, 32, 32, 16, 16, dtype=dtype).module()
    assert uses_matrices(compiled(module, H100, precision=precision)) == wanted


def test_an_f16_cache_of_grouped_heads_is_read_where_it_lies():
    def attend(q, k, v):
        k, v = (heads[:, :, None].expand(1, 2, 2, 64, 24).reshape(1, 4, 64, 24) for heads in (k, v))
        return F.scaled_dot_product_attention(q, k, v)

    q, (k, v) = torch.randn(1, 4, 64, 24).half(), torch.randn(2, 1, 2, 64, 24).half()
    artifact = compiled(imported(Function(attend), q, k, v), H100)
    assert kinds(artifact) == {"attention": 1} and uses_matrices(artifact)


def test_a_result_in_f32_keeps_its_weights_in_f32():
    attend = Function(lambda *x: F.scaled_dot_product_attention(*(tensor.float() for tensor in x)))
    assert not uses_matrices(compiled(imported(attend, *torch.randn(3, 1, 32, 16).half()), H100))


def written_out(q, k, v, mask):
    logits = q @ k.mT / 4 + mask
    weights = (logits - logits.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True) @ v


@pytest.mark.models
@pytest.mark.parametrize(
    "attend",
    [
        F.scaled_dot_product_attention,
        lambda q, k, v, mask: (q @ k.mT / 4 + mask).softmax(-1) @ v,
        written_out,
    ],
    ids=["one op", "softmax", "written out"],
)
def test_pytorch_attention_in_f16_fuses(attend, device):
    q, k, v = torch.randn(3, 1, 2, 12, 16, generator=torch.manual_seed(0)).half()
    inputs = (q, k, v, torch.full((12, 12), torch.finfo(torch.half).min).triu(1).half())
    text = str(imported(Function(attend), *inputs))
    assert uses_matrices(compiled(parsed(text), H100))
    artifact = compiled(parsed(text), "software")
    assert kinds(artifact) == {"reduction": 1, "attention": 1}
    assert relative_error(run(artifact, *inputs, device=device), attend(*inputs)) < 2e-3


@pytest.mark.parametrize("op", ["Softmax", "Attention", "MultiHeadAttention"])
def test_onnx_attention_in_f16_fuses(op, device):
    graph = Graph(opset=23)
    shape = (1, 12, 32) if op == "MultiHeadAttention" else (1, 2, 12, 16)
    q, k, v = (graph.input(floats(*shape).astype(HALF)) for _ in range(3))
    if op == "Softmax":
        scores = graph.Mul(graph.MatMul(q, graph.Transpose(k, perm=[0, 1, 3, 2])), HALF(0.25))
        result = graph.MatMul(graph.Softmax(scores), v)
    else:
        result = graph.Attention(q, k, v) if op == "Attention" else graph.microsoft(op, q, k, v, num_heads=2)
    artifact = compiled(imported(graph.check(result, tolerance=2e-3)), H100)
    assert kinds(artifact) == {"attention": 1} and uses_matrices(artifact)


def test_a_row_that_onnx_blanks_is_zeros(device):
    graph, mask = Graph(opset=23), np.tri(6, k=-1, dtype=bool)
    q, k, v = floats(3, 1, 2, 6, 8)
    model = graph.model(graph.Attention(*map(graph.input, (q, k, v, mask))))
    artifact, expected = (
        compiled(imported(model), "software"),
        F.scaled_dot_product_attention(*map(torch.tensor, (q, k, v, mask))),
    )
    assert kinds(artifact)["attention"] == 1
    assert relative_error(run(artifact, q, k, v, mask, device=device), expected) < 1e-5


def test_attention_whose_result_is_the_scores_of_another(device):
    def attend(q, k, v, w):
        return ((q @ k.mT).softmax(-1) @ v).softmax(-1) @ w

    inputs = torch.randn(4, 2, 6, 6, generator=torch.manual_seed(0))
    artifact = compiled(imported(Function(attend), *inputs), "software")
    assert relative_error(run(artifact, *inputs, device=device), attend(*inputs)) < 1e-5


def test_the_tuner_times_attention_over_all_its_keys(device):
    attention, options = (
        Attention(1, 2, 1, 40, 8, 8, "window"),
        pipeline_kernels.KernelOptions(as_gpu(device)),
    )
    module = parsed(compiled(attention.module(), options.target).manifest.problems)
    (problem,) = pipeline_kernels.tuning_problems(module, options)
    tuned = replace(options, tuning={problem.key: problem.candidates[1]})
    default, other = (
        isolate_dispatch(module, problem.dispatch, x, with_weights=False) for x in (options, tuned)
    )
    assert default.shaders != other.shaders
    ones = [np.ones(tensor.shape, tensor.dtype) for tensor in other.manifest.entry_points[0].inputs]
    # With an end of zero or a start of 40 as its input, attention would see no key and give zeros.
    for bound in (0, 40):
        inputs = (x * bound if x.dtype == np.int32 else x for x in ones)
        assert np.allclose(run(other, *inputs, device=device), 1)


@pytest.mark.parametrize(
    "attention", [Attention(8, 4, 1, 4096, 128, 128, "causal", 0, HALF), Attention(2, 4, 128, 128, 80, 80)]
)
def test_attention_spills_no_register(attention, use_driver):
    use_driver(RADV, validate=False)
    for statistics in kernel_statistics(compiled(attention.module(), "amd")):
        assert statistics["Spilled VGPRs"] == statistics["Spilled SGPRs"] == statistics["Scratch size"] == 0


@pytest.mark.models
@pytest.mark.parametrize("seed", range(36))
def test_any_shape_and_mask_with_any_candidate(seed, matrix_driver):
    pick, device = random.Random(seed).choice, Device()
    queries, keys = pick([1, 1, 2, 5, 17, 40]), pick([41, 64, 257, 512, 777])
    attention = Attention(
        *(pick([1, 2]), pick([1, 2, 3, 7]), queries, keys),
        *(pick([6, 16, 21, 40, 64]), pick([5, 12, 16, 40, 64])),
        *(MASKS[seed % len(MASKS)], pick([40, keys - 1, keys]), pick([HALF, np.float32])),
    )
    target, precision = as_gpu(device, pick(["nvidia", "amd", "intel", "mali"])), pick(["f16", "f32"])
    module = parsed(check(attention, device, target, precision=precision).manifest.problems)
    (problem,) = pipeline_kernels.tuning_problems(module, pipeline_kernels.KernelOptions(target, precision))
    check(attention, device, target, pick(problem.candidates[1:]), precision=precision)
