"""PyTorch programs with ranges, against PyTorch at each size."""

import copy

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

import pipeline
from frontends.harness import Function, assert_close, floats, integers
from support.marks import repeats
from support.ranges import drawn_sizes, poison

OPS = torch.ops.quantized_decomposed
WEIGHTS, FILTERS, TABLE = floats(8, 12), floats(4, 2, 3, 3), floats(40, 8)
RANGES = [(1, 3), (1, 20)]


def quantized_dynamically(x):
    parameters = (*OPS.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8), -128, 127, torch.int8)
    return OPS.dequantize_per_tensor.tensor(OPS.quantize_per_tensor.tensor(x, *parameters), *parameters)


def written(x):
    x = x.clone()
    x[:, 1:] = x[:, :-1].clone()
    x[:, -1] = 5
    x[:, :, :2] += 1
    x[x > 1] = 0
    return x


def image(x):
    return x.unflatten(2, (2, 4)).transpose(1, 2)


def attended(x):
    """As GPT-2 does it: the view holds only for the strides of PyTorch's own kernel."""
    heads = functional.scaled_dot_product_attention(image(x), image(x), image(x))
    return heads.transpose(1, 2).contiguous().view(-1, 8)


# Each takes [batch, length, 8].
GROUPS = {
    "views": {
        "merged": lambda x: (x.reshape(-1, 8) * 2, x.flatten(), x.transpose(0, 1).contiguous().view(-1, 4)),
        "ends": lambda x: (x[:, -1], x[-1], x[:, 1:], x[:, :-1], x[:, ::3], x[:, x.shape[1] // 2 :]),
        "flip": lambda x: (x.flip(1), x.flip(0, 2), x.flatten(0, 1).flip(0), x.roll(1, 1)),
        "cat": lambda x: (
            torch.cat([x, x[:, :1], x * 2], 1),
            torch.cat([x[:, :1], x], 1),
            torch.stack([x, -x], 2),
        ),
        "pad": lambda x: functional.pad(x, (1, 0, 2, 3), value=7),
        "repeat": lambda x: (x.repeat(1, 2, 1), x[:, :1].expand(-1, x.shape[1], -1)),
        "written": written,
    },
    "sizes": {
        "arange": lambda x: torch.arange(x.shape[1]) * x.shape[0] + torch.arange(x.shape[1], 0, -1),
        "divided": lambda x: x / x.shape[1] + x.numel() ** 2,
        "number": lambda x: torch.full([x.shape[0] + 1, 2], x.shape[1]),
        "causal": lambda x: torch.ones(x.shape[1], x.shape[1]).tril() @ x,
        "positions": lambda x: x + TABLE[: x.shape[1]],
    },
    "reductions": {
        "mean": lambda x: (x.mean(1), x.mean(), x.flatten(0, 1).sum(0), x.var(1, correction=0)),
        "extremes": lambda x: (*x.max(1), x.argmin(), (x > -9).all(1), (x > 9).any(), x.amin((0, 1))),
        "rows": lambda x: (x.softmax(1), x.softmax(2), x.log_softmax(1), functional.layer_norm(x, [8])),
        "norm of a range": lambda x: functional.layer_norm(x, x.shape[1:]),
        "products": lambda x: (x @ WEIGHTS, x.mT @ x, x @ x.mT, x.flatten(0, 1).T @ x.flatten(0, 1)),
        "dynamic quantize": quantized_dynamically,
    },
    "indices": {
        "lines": lambda x: (x.cumsum(1), *x.sort(1, True), x.topk(1, 1).indices),
        "gather": lambda x: x.gather(1, x.argmax(1, True)),
        "embedding": lambda x: functional.embedding((x[..., 0].abs() * 5).long(), TABLE),
        "scatter": lambda x: (x.scatter(2, x.argsort(2), x), x.scatter_add(1, (x > 9).long(), x)),
        "scatter of wide numbers": lambda x: x.argsort(2).scatter(2, x.argsort(2), (x * 9).long()),
        "integer division": lambda x: 100 // ((x * 3).long().abs() + 1),
    },
    "layers": {
        "attention": attended,
        "group norm": lambda x: functional.group_norm(x.mT, 2, TABLE[0], TABLE[1]),
        "largest": lambda x: functional.adaptive_max_pool2d(image(x), (2, 1)),
    },
    "images": {
        "convolution": lambda x: functional.conv2d(image(x), FILTERS, stride=2, padding=1),
        "transposed": lambda x: functional.conv_transpose2d(image(x), FILTERS[:2], stride=2, padding=1),
        "pools": lambda x: (
            functional.max_pool2d(image(x), 3, 2, 1),
            functional.adaptive_avg_pool2d(image(x), 2),
        ),
        "average": lambda x: functional.avg_pool2d(image(x), 3, 1, 1, count_include_pad=False),
        "nearest": lambda x: functional.interpolate(image(x), scale_factor=2),
        "bilinear": lambda x: functional.interpolate(image(x), scale_factor=2, mode="bilinear"),
        "bicubic": lambda x: functional.interpolate(image(x), (7, 3), mode="bicubic"),
        "to a size": lambda x: (
            functional.interpolate(image(x), (7, 3), mode="bilinear"),
            functional.interpolate(TABLE[None, None], x.shape[1:], mode="bilinear", align_corners=True),
        ),
    },
}


@pytest.mark.parametrize("group", repeats(list(GROUPS), quick=("reductions",)))
def test_every_size_matches_pytorch(group, driver):
    model = Function(lambda x: {name: case(x) for name, case in GROUPS[group].items()})
    module = pipeline.lower(model, "imported", floats(2, 5, 8), shapes={"arr_0": [*RANGES, 8]})
    with pipeline.load(pipeline.compile(module)) as loaded:
        for size in drawn_sizes(RANGES, 6):
            x = floats(*size, 8)
            assert_close(poison(loaded)(x), model(x), 2e-5)
    assert_close(pipeline.load(module, "reference")(x), model(x), 2e-5)


@pytest.mark.models
def test_sizes_that_change_only_strides_are_not_refused(driver):
    attention = torch.nn.MultiheadAttention(8, 2).eval().requires_grad_(False)
    model = Function(lambda x, y: (attention(x, y, y)[0], x.reshape(x.shape[1], -1, 8)))
    shapes = {"arr_0": [(1, 5), (1, 3), 8], "arr_1": [(1, 7), (1, 3), 8]}
    with pipeline.load(pipeline.compile(model, (floats(4, 2, 8), floats(3, 2, 8)), shapes=shapes)) as loaded:
        for queries, keys, batch in ((1, 1, 1), (1, 4, 2), (3, 1, 3), (4, 7, 2)):
            x, y = floats(queries, batch, 8), floats(keys, batch, 8)
            assert_close(poison(loaded)(x, y), model(x, y), 2e-5)


def test_a_saved_program_with_bounded_dims_needs_no_flag(tmp_path, driver):
    model, half = Function(lambda x, y: x.view(-1, 2, 3).sum(1) + y[1:]), Dim("half", min=2, max=6)
    program = torch.export.export(
        model, (floats(8, 3), floats(5, 3)), dynamic_shapes=(({0: 2 * half}, {0: half + 1}),)
    )
    torch.export.save(program, tmp_path / "model.pt2")
    with pipeline.load(pipeline.compile(tmp_path / "model.pt2")) as loaded:
        for count in (2, 5, 6):
            x, y = floats(2 * count, 3), floats(count + 1, 3)
            assert_close(poison(loaded)(x, y), model(x, y))
        for wrong in ((7, 4), (8, 4), (14, 8)):
            with pytest.raises(pipeline.InputError, match=r"\d\.\.\d"):
                loaded(*(floats(rows, 3) for rows in wrong))


def test_a_cache_takes_only_the_valid_rows(driver):
    def step(new, at, cache):
        cache.index_copy_(1, at, new @ WEIGHTS)
        return cache.sum(1)

    model = Function(step, floats(2, 16, 12))
    shapes = {"arr_0": [2, (1, 6), 8], "arr_1": [(1, 6)]}
    artifact = pipeline.compile(copy.deepcopy(model), (floats(2, 3, 8), torch.arange(3)), shapes=shapes)
    with pipeline.load(artifact) as loaded:
        for start, count in ((0, 6), (6, 1), (14, 2)):
            new, at = floats(2, count, 8), torch.arange(start, start + count)
            assert_close(
                [poison(loaded)(new, at), loaded.state()["buffer0"]], [model(new, at), model.buffer0]
            )


def test_an_index_past_the_true_size_is_an_error(driver):
    model = Function(lambda x, at: x[at])
    with pipeline.load(
        pipeline.compile(model, (floats(4), integers(4, 2)), shapes={"arr_0": [(1, 9)]})
    ) as loaded:
        assert_close(loaded(floats(4), torch.tensor([3, -4])), floats(4)[[3, 0]])
        with pytest.raises(pipeline.InputError, match="out of range"):
            loaded(floats(4), torch.tensor([0, 4]))


def test_a_call_is_refused_where_the_model_refuses_it(driver):
    def even(x):
        assert x.shape[0] % 2 == 0
        return x + 1

    model = Function(even)
    with pipeline.load(pipeline.compile(model, floats(4), shapes={"arr_0": [(2, 8)]})) as loaded:
        assert_close(loaded(floats(6)), floats(6) + 1)
        with pytest.raises(pipeline.InputError, match="traced for sizes with"):
            loaded(floats(5))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.squeeze(), r"aten\.squeeze.*its rank would change"),
        (lambda x: functional.max_pool1d(x, 1, return_indices=True), "indices of a pool cannot take a range"),
        (lambda x: x + torch.ones(8), "needs a size of 8"),
        (lambda x: sum(x.unbind(1)), r"arr_0.shape\[1\] is 1..8, but .* A loop over a size"),
    ],
)
def test_what_cannot_take_a_range_is_refused(function, message):
    with pytest.raises(pipeline.PipelineError, match=message):
        pipeline.lower(Function(function), "imported", floats(2, 8), shapes={"arr_0": [2, (1, 8)]})


def test_torch_compile_keeps_one_model_until_a_size_outgrows_it(driver, monkeypatch):
    compiled, compile_ = [], pipeline.compile
    monkeypatch.setattr(
        pipeline, "compile", lambda *x, **y: compiled.append(y["shapes"]) or compile_(*x, **y), raising=False
    )
    model = Function(lambda x: (x.mean(0) * x.shape[0], x[:, 1:].flip(0)))
    torch._dynamo.reset()
    fast = torch.compile(model, backend="pipeline")
    for rows in (5, 7, 3, 16, 20, 9):
        assert_close(fast(floats(rows, 4)), model(floats(rows, 4)))
    assert compiled == [{}, {"arr_0": [(2, 16), 4]}, {"arr_0": [(2, 32), 4]}]


@pytest.mark.models
@pytest.mark.parametrize("norm_first", [False, True])
def test_torch_compile_takes_the_fused_kernels_of_inference(norm_first, driver):
    options = {"activation": "gelu" if norm_first else "relu", "norm_first": norm_first}
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval()

    def model(x, padding):
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        return layer(x, src_key_padding_mask=padding), *layer.self_attn(x, x, x, attn_mask=future)

    torch._dynamo.reset()
    fast = torch.compile(model, backend="pipeline")
    for length in (5, 7) if norm_first else (4,):
        x, padding = floats(2, length, 8), torch.arange(length) >= torch.tensor([[2], [9]])
        with torch.no_grad():
            assert_close(fast(x, padding), model(x, padding), 2e-5)


@pytest.mark.models
def test_attention_takes_a_convolution_of_one_frame(driver):
    def encoded(x):
        frames = functional.conv1d(x.mT, TABLE.view(8, 8, 5), stride=2).mT
        heads, mask = image(frames), torch.ones(frames.shape[1], frames.shape[1], dtype=torch.bool)
        return functional.scaled_dot_product_attention(heads, heads, heads, mask.expand(2, 1, -1, -1))

    artifact = pipeline.compile(Function(encoded), floats(2, 9, 8), shapes={"arr_0": [2, (5, 20), 8]})
    with pipeline.load(artifact) as loaded:
        for x in (floats(2, 5, 8) / 8, floats(2, 12, 8) / 8):
            assert_close(poison(loaded)(x), encoded(x), 2e-5)
