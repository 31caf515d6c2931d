"""What vision, text and speech models need besides linears, on the reference and on the device."""

import math

import pytest
import torch
from torch.nn import functional

import pipeline
from frontends.harness import Function, check, check_on_device, floats, imported, integers, op_counts
from support.marks import repeats

TIES = torch.tensor([[2.0, 1, 2, -3, 1, 2, 0], [5, 5, math.nan, 5, -math.inf, 4, 5]])
IMAGE = floats(2, 4, 7, 6)


def assign(where):
    def function(x, index, value):
        x = x.clone()
        x[where(index)] = value
        return x

    return function


def fill_masked(x, mask):
    x = x.clone()
    x[mask] = 7.0
    return x


OPS = {
    "scan": (
        lambda x, n: (x.cumsum(0), x.cumprod(1, dtype=torch.float32), n.cumsum(1)),
        floats(3, 5),
        integers(9, 2, 7),
    ),
    "long scan": (lambda n: n.cumsum(0), integers(1000, 17_000)),
    "argmax takes the first of ties": (
        lambda x: (x.argmax(1), x.argmin(0), x.max(1), x.argmax()),
        TIES[:1].repeat(2, 1),
    ),
    "sort is stable, NaN last": (
        lambda x: (x.sort(stable=True), x.sort(dim=0, descending=True, stable=True)),
        TIES,
    ),
    "top k": (lambda x: x.topk(5), floats(2, 37)),
    "index_put of slices": (
        assign(lambda i: (slice(None), i)),
        floats(2, 8, 3),
        torch.tensor([5, -1, 0]),
        floats(2, 3, 3),
    ),
    "index_put of separated indices": (
        assign(lambda i: (i[0], slice(None), i[1])),
        floats(3, 4, 5),
        torch.tensor([[0, 2], [4, 1]]),
        floats(4),
    ),
    "index_put under a mask": (fill_masked, floats(3, 4, 2), floats(3, 4) > 0),
    "index_add of repeated rows": (
        lambda x, i, v: x.index_add(0, i, v),
        floats(4, 3),
        torch.tensor([1, 3, 1]),
        floats(3, 3),
    ),
    "scatter": (
        lambda x, i, v: (
            x.scatter(1, i, v),
            x.scatter_add(1, i // 2, v),
            x.scatter_reduce(1, i // 2, v, "amax"),
        ),
        floats(2, 5),
        torch.tensor([[0, 1, 4], [3, 2, 0]]),
        floats(2, 3),
    ),
    "masked_scatter": (torch.masked_scatter, floats(3, 4), floats(3, 1) > 0, floats(12)),
    "gather": (lambda x, i: (x.gather(1, i), x[:, i[0]], x[i[0] - 2]), floats(3, 5), integers(3, 3, 2)),
    "slice at a position in a tensor": (
        lambda x, at: (x.narrow(1, at.item(), 2), x.slice_scatter(x[:, :2], 1, at.item() + 1, at.item() + 3)),
        floats(2, 6),
        torch.tensor([2]),
    ),
    "max pooling": (
        lambda x: (
            functional.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            functional.max_pool2d(x[0], 2, return_indices=True),
            functional.max_pool1d(x[0], 3, 1, dilation=2),
        ),
        IMAGE,
    ),
    "average pooling": (
        lambda x: (
            functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            functional.avg_pool2d(x[0], 2, ceil_mode=True),
            functional.adaptive_avg_pool2d(x, (3, 4)),
        ),
        IMAGE,
    ),
    "resize": (
        lambda x: [
            functional.interpolate(x, (10, 9), mode=mode) for mode in ("nearest", "bilinear", "bicubic")
        ],
        IMAGE,
    ),
    "transposed convolution": (
        lambda x, w, b: (
            functional.conv_transpose2d(x, w, b[:2], stride=2, padding=1, output_padding=1),
            functional.conv_transpose2d(
                x, w, b, stride=(3, 2), output_padding=(2, 0), groups=2, dilation=(1, 2)
            ),
            functional.conv_transpose1d(x[:, :, 0], w[:, :, 0], stride=3),
        ),
        IMAGE,
        floats(4, 2, 3, 3),
        floats(4),
    ),
    "padding": (
        lambda x: [functional.pad(x, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")],
        IMAGE,
    ),
    "roll": (lambda x: (x.roll((-2, 3), (2, 3)), x.roll(5)), IMAGE),
    "attention with a row wholly masked": (
        functional.scaled_dot_product_attention,
        *(floats(1, 2, 3, 8, seed=seed) for seed in range(3)),
        torch.tensor([[True, False, True], [False, False, False], [True, True, False]]),
    ),
    "booleans": (
        lambda a, b: (a & ~b, a ^ b, a.any(0), b.all(), (a | b).tril(), (a | b).sum(1)),
        floats(4, 1) > 0,
        floats(1, 4, seed=1) > 0,
    ),
    "buckets": (lambda x, edges: (torch.bucketize(x, edges), x.isfinite()), TIES, torch.tensor([0.0, 2, 5])),
    "normalization": (
        lambda x: (
            functional.group_norm(x, 2),
            functional.rms_norm(x, [6]),
            functional.normalize(x),
            x.log_softmax(1),
        ),
        IMAGE,
    ),
    "empty tensors": (
        lambda x, none: (
            torch.cat([none, x]),
            x.tile(0, 2).sum() + x,
            x[:, :0] @ x[:0],
            torch.cat([x.new_empty(0), x]),
        ),
        floats(2, 3),
        floats(0, 3),
    ),
    "unsigned bytes": (
        lambda x: (x.float() / 255, x // 3, x % 7, x > 130, x.max(), x.sum()),
        integers(256, 9).to(torch.uint8),
    ),
}


@pytest.mark.parametrize(
    "name", repeats(OPS, quick=OPS.keys() - {"resize", "max pooling", "padding", "transposed convolution"})
)
def test_op_matches_pytorch(name, driver):
    function, *inputs = OPS[name]
    check_on_device(Function(function), *inputs, driver=driver)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_an_op_on_halves_rounds_once(dtype, driver):
    def function(x):
        return x * 0.1, x.sum(1), x.softmax(1), functional.layer_norm(x, [700]), functional.silu(x)

    check_on_device(
        Function(function), (floats(3, 700) + 1).to(dtype), driver=driver, tolerance=torch.finfo(dtype).eps
    )


def test_a_copy_keeps_the_values_from_before_its_source_changed(driver):
    def function(x):
        source = x + 1
        copy = source.clone()
        source.mul_(2)
        return copy, source

    check_on_device(Function(function), floats(5), driver=driver, tolerance=0)


def test_an_update_of_slices_is_one_scatter_of_slices():
    module = imported(
        Function(lambda x, i, v: x.index_copy(1, i, v)), floats(2, 8, 4), integers(8, 1), floats(2, 1, 4)
    )
    assert op_counts(module)["tensor.scatter"] == 1
    assert "tensor<1x1xi64>) -> tensor<2x8x4xf32>" in str(module)


def test_every_unsupported_op_is_listed_with_its_line():
    def function(x):
        return x.erfinv() + torch.linalg.svdvals(x)

    with pytest.raises(pipeline.CompileError) as error:
        pipeline.compile(Function(function), floats(3, 3), "portable")
    lines = str(error.value).splitlines()
    assert any("aten.erfinv is not supported" in line and "harness.py:" in line for line in lines)
    assert any("aten._linalg_svd is not supported" in line for line in lines)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (torch.nn.Dropout(), r"random numbers.*\.eval\(\)"),
        (
            Function(lambda x: torch.arange(x[0].item())),
            "aten.arange is not supported with a float that is read",
        ),
    ],
)
def test_what_cannot_compile_is_refused_by_name(model, cause):
    with pytest.raises(pipeline.CompileError, match=cause):
        imported(model, floats(4))


def test_products_are_linalgs_named_ops():
    def function(x, w):
        return (
            x @ w.reshape(-1, 4)[:6],
            x @ x,
            functional.conv1d(x[:, :, 0], w[:, :, 0], w[:, 0, 0, 0]),
            functional.conv2d(x, w, stride=2),
            functional.conv2d(x, w[:, :2], w[:, 0, 0, 0], groups=2),
            functional.conv2d(x, w[:, :1], groups=4, dilation=2),
        )

    names = (
        "matmul batch_matmul conv_1d_ncw_fcw conv_2d_nchw_fchw conv_2d_ngchw_gfchw depthwise_conv_2d_nchw_chw"
    )
    counts = op_counts(check(Function(function), floats(2, 4, 6, 6), floats(4, 4, 2, 2)))
    assert [counts[f"linalg.{name}"] for name in names.split()] == [1] * 6


def test_a_complex_output_is_refused():
    with pytest.raises(pipeline.CompileError, match="output 0 of the model is complex"):
        imported(Function(torch.fft.rfft), floats(4))
