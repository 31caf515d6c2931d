"""The kernels for GPUs with ranges, on lavapipe in the guise of one."""

import pytest
import torch
from torch.nn import functional

import dialect_passes
import pipeline
import zoo
from backend.harness import compiled, kinds
from backend.targets import as_gpu
from frontends.harness import floats
from pipeline._frontends import import_model
from pipeline.runtime import Device
from support.cases import relative_error
from support.marks import repeats
from support.ranges import poison


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.into, self.out = torch.nn.Linear(128, 384), torch.nn.Linear(128, 72)

    def forward(self, x):
        heads = self.into(functional.rms_norm(x, [128])).unflatten(2, (3, 2, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


CASES = {
    "w4 nvidia": ("w4", "nvidia", "f32", zoo.FLOAT_ACTIVATIONS),
    "w4 in halves": ("w4", "nvidia", "f16", 5e-3),
    "w8 mali": ("w8", "mali", "f32", zoo.FLOAT_ACTIVATIONS),
    "8da4w amd": ("8da4w", "amd", "f32", zoo.DYNAMIC_INT8),
}


@pytest.mark.parametrize("case", repeats(list(CASES), quick=[]))
@torch.no_grad()
def test_each_variant_of_a_layer(case, driver):
    device = Device()
    scheme, profile, precision, bound = CASES[case]
    torch.manual_seed(0)
    zoo.quantizers.torchao(layer := Layer().eval(), scheme)
    module = import_model(layer, example_inputs=floats(2, 5, 128), shapes=[{"x": [(1, 2), (1, 300), 128]}])
    dialect_passes.optimize(module)
    artifact = compiled(module, as_gpu(device, profile), precision=precision)
    assert sum(count for kind, count in kinds(artifact).items() if kind.startswith("linear")) > 2
    with pipeline.load(artifact, device, cache=False) as model:
        for size in ((1, 1), (2, 1), (2, 3), (1, 9), (2, 37), (1, 130), (2, 300)):
            x = floats(*size, 128)
            assert relative_error(poison(model)(x), layer(x)) <= bound
