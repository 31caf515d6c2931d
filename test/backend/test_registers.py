"""What a real GPU's compiler makes of the kernels. RADV needs no hardware for that."""

from dataclasses import replace

import numpy as np
import pytest

import pipeline
import zoo
from backend.harness import compiled
from backend.linears import Linear
from backend.stored import FORMATS, layers, random_matrix
from pipeline._frontends.llm import weights
from pipeline._runtime.kernel_statistics import kernel_statistics
from support.drivers import RADV
from support.marks import repeats


def check(artifact):
    for kernel, statistics in zip(artifact.manifest.kernels, kernel_statistics(artifact), strict=True):
        assert (
            statistics["Spilled VGPRs"] == statistics["Spilled SGPRs"] == statistics["Scratch size"] == 0
        ), kernel
        assert statistics["Subgroups per SIMD"] >= 8 or not kernel.kind.startswith(("linear", "conv")), kernel


@pytest.mark.parametrize("name", repeats(zoo.MODELS, quick=["unet_int8"]))
def test_no_kernel_of_the_zoo_spills(name, use_driver):
    use_driver(RADV, validate=False)
    check(pipeline.compile(zoo.build(name).imported, target="amd"))


@pytest.mark.parametrize("scheme", ["w8", "w4", "w8a8", "w4a8"])
@pytest.mark.parametrize("shape", [(1, 2048, 2048), (8, 1024, 4096), (128, 384, 1536), (2048, 256, 1024)])
def test_a_large_linear_keeps_eight_waves(scheme, shape, use_driver):
    use_driver(RADV, validate=False)
    check(compiled(Linear(scheme, *shape).module(), "amd"))


@pytest.mark.parametrize("kind", repeats(FORMATS, quick=["Q6_K"]))
@pytest.mark.parametrize("rows", [1, 128])
def test_a_stored_format_keeps_eight_waves(kind, rows, use_driver):
    use_driver(RADV, validate=False)
    matrix = replace(random_matrix(kind, 8, 2048)[0], rows=np.arange(2048) % 8)
    check(compiled(layers(lambda x: [weights.linear(x, matrix)], np.zeros((rows, 2048), np.float32)), "amd"))
