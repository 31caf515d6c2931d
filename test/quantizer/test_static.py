"""Static int8 activations: which tensors are codes, and the results against PyTorch's floats."""

import io

import onnx
import pytest
import torch
from torch import nn

import pipeline
from dialect_passes import DEFAULT_PASSES
from quantizer.networks import Classifier, Mobile, UNet, built
from zoo import quantizers

slow = pytest.mark.models
IMAGES = torch.randn(9, 3, 16, 16, generator=torch.Generator().manual_seed(0))
# A hard swish has a long tail, so its codes are coarse for most of its values.
BOUNDS = {Classifier: 0.02, UNet: 0.02, Mobile: 0.03}


def static(source, example=IMAGES[:1], samples=IMAGES[1:], scheme="w8a8", **options):
    return pipeline.compile(source, example, quantize=scheme, calibration=samples, **options)


def error(artifact, network, x=IMAGES[:1]):
    found, expected = torch.as_tensor(pipeline.load(artifact)(x)).float(), network(x).float()
    return float((found - expected).norm() / expected.norm())


def kinds(artifact):
    (entry,) = artifact.manifest.entry_points
    return [artifact.manifest.kernels[dispatch.kernel].kind for dispatch in entry.dispatches]


def assert_in_integers(artifact, *, but=()):
    """Every product sums bytes, and only the result is stored as floats."""
    (entry,) = artifact.manifest.entry_points
    written = [entry.values[number] for number in sorted({x for d in entry.dispatches for x in d.writes})]
    floats = [value for value in written if value.dtype != "int8" and value.shape not in but]
    assert {value.last for value in floats} == {max(value.last for value in written)}
    assert {kind.partition("_")[2] for kind in kinds(artifact) if "_" in kind} == {"w8a8"}


@pytest.mark.parametrize("kind", [Classifier, *(pytest.param(x, marks=slow) for x in (Mobile, UNet))])
def test_a_convolutional_network_stays_in_integers(kind, driver):
    artifact = static(network := built(kind))
    assert_in_integers(artifact)
    assert error(artifact, network) < BOUNDS[kind]


@slow
def test_so_does_one_from_onnx(driver):
    network, file = built(Classifier), io.BytesIO()
    torch.onnx.export(network, (IMAGES[:1],), file, dynamo=False, do_constant_folding=False)
    assert_in_integers(artifact := static(onnx.load_from_string(file.getvalue()), None))
    assert error(artifact, network) < 0.02


@slow
def test_so_does_one_in_f16(driver):
    network, images = built(Classifier).half(), IMAGES.half()
    assert_in_integers(artifact := static(network, images[:1], images[1:]))
    assert error(artifact, network, images[:1]) < 0.02


@slow
def test_so_does_one_with_ranges_of_sizes(driver):
    network, shapes = built(Classifier), {"image": [(1, 2), 3, (8, 16), (8, 16)]}
    artifact = static(network, samples=[IMAGES[1:5], IMAGES[5:, :, :9, :12]], shapes=shapes)
    # The average pool counts the pixels of each window.
    assert_in_integers(artifact, but=[(8, 8)])
    assert error(artifact, network, IMAGES[:1, :, :13, :10]) < 0.02


@slow
def test_it_has_the_kernels_of_pt2e(driver):
    ours = kinds(static(network := built(Classifier)))
    theirs = kinds(pipeline.compile(quantizers.pt2e(network, (IMAGES[:1],)), IMAGES[:1]))
    assert [kind for kind in ours if "_" in kind] == [kind for kind in theirs if "_" in kind]
    assert len(ours) <= len(theirs)


@slow
@pytest.mark.parametrize("kind", [Classifier, Mobile, UNet])
def test_integer_ops_takes_every_product(kind, driver):
    network, passes = built(kind), [*DEFAULT_PASSES, "integer-ops"]
    options = {"quantize": "w8a8", "calibration": IMAGES[1:], "passes": passes}
    text = str(pipeline.lower(network, "optimized", IMAGES[:1], **options))
    products = [x for x in text.splitlines() if "conv_2d" in x or "matmul" in x]
    assert len(products) >= 4 and all(line.endswith("xi32>") for line in products)
    assert error(static(network, passes=passes), network) < BOUNDS[kind]


class Outliers(nn.Module):
    """A norm whose channels differ by 100 times, as a trained transformer's do, and two layers on it."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.query, self.key = nn.LayerNorm(64), nn.Linear(64, 64), nn.Linear(64, 64)
        self.requires_grad_(False)
        self.norm.weight[[3, 40]] = 100
        for layer in (self.query, self.key):
            layer.weight[:, [3, 40]] /= 100

    def forward(self, x):
        return self.query(normed := self.norm(x)) * self.key(normed)


@pytest.mark.parametrize(("scheme", "bound"), [("w8a8", 0.03), pytest.param("w4a8", 0.2, marks=slow)])
def test_outlying_channels_cost_little(scheme, bound, driver):
    """One scale for the tensor would leave the other channels two or three codes."""
    network, tokens = Outliers(), torch.randn(17, 32, 64)
    artifact = static(network, tokens[:1], tokens[1:], scheme)
    assert error(artifact, network, tokens[:1]) < bound


@slow
def test_shared_weights_are_smoothed_for_all_their_readers(driver):
    class Twice(Outliers):
        def forward(self, x):
            return self.query(self.norm(self.query(self.norm(x))))

    network, tokens = Twice(), torch.randn(17, 32, 64)
    assert error(static(network, tokens[:1], tokens[1:]), network, tokens[:1]) < 0.03


def test_shared_weights_serve_inputs_of_unlike_sizes(driver):
    class Unlike(Outliers):
        def forward(self, x):
            return self.query(self.norm(x) * 50) / 50 + self.query(self.norm(x.flip(2)))

    network, tokens = Unlike(), torch.randn(17, 32, 64)
    assert error(static(network, tokens[:1], tokens[1:]), network, tokens[:1]) < 0.03


@slow
def test_an_outlying_token_leaves_the_others_their_precision(driver):
    torch.manual_seed(0)
    network, tokens = nn.Linear(64, 64, bias=False).requires_grad_(False), torch.randn(9, 50, 64)
    tokens[:, 0] *= 1000
    found, expected = pipeline.load(static(network, tokens[:1], tokens[1:]))(tokens[:1]), network(tokens[:1])
    assert ((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < 0.02


@slow
@pytest.mark.parametrize("hidden", [-1e9, -torch.inf])
def test_a_mask_before_a_max_pool_stays_out_of_the_range(hidden, driver):
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.head = nn.Conv2d(3, 16, 3, padding=1), nn.Linear(16, 16)

        def forward(self, image):
            return self.head(self.convolution(image).masked_fill(image[:, :1] > 0, hidden).amax((2, 3)))

    assert error(static(network := built(Masked)), network) < 0.02
