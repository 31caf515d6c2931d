"""Quant types of 3, 5, 6 and other odd widths, against numpy."""

import numpy as np
import pytest

import pipeline
from dialect_passes import lower_quant
from dialects.program import parse, run
from support.marks import repeats

CASTS = """!q = !quant.uniform<{storage}:f32, 0.5:1>
func.func @main(%x: tensor<80xf32>, %bits: tensor<80xi{bits}>)
    -> (tensor<80x!q>, tensor<80xi{bits}>, tensor<80xf32>, tensor<80xf32>) {{
  %0 = quant.qcast %x : tensor<80xf32> to tensor<80x!q>
  %1 = quant.scast %0 : tensor<80x!q> to tensor<80xi{bits}>
  %2 = quant.dcast %0 : tensor<80x!q> to tensor<80xf32>
  %3 = quant.scast %bits : tensor<80xi{bits}> to tensor<80x!q>
  %4 = quant.dcast %3 : tensor<80x!q> to tensor<80xf32>
  return %0, %1, %2, %4 : tensor<80x!q>, tensor<80xi{bits}>, tensor<80xf32>, tensor<80xf32>
}}"""


def signed(codes, bits):
    return (codes + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


@pytest.mark.parametrize("is_lowered", [False, True])
@pytest.mark.parametrize(
    "storage", repeats(["i3", "u3", "i5", "u5", "i6", "u6", "i7", "u12"], quick=["u3", "i6"])
)
def test_codes_saturate_at_their_own_width(storage, is_lowered, driver):
    bits = int(storage[1:])
    low = 0 if storage[0] == "u" else -(1 << bits - 1)
    x = (np.arange(80, dtype=np.float32) - 40) * (1 << bits) / 64
    given = low + np.arange(80) % (1 << bits)
    codes = np.clip(np.rint(x / 0.5) + 1, low, low + (1 << bits) - 1).astype(int)
    module = parse(CASTS.format(storage=storage, bits=bits))
    if is_lowered:
        lower_quant(module)
    results, _ = run(module, [x, signed(given, bits).tolist()], driver)
    expected = [codes, signed(codes, bits), (codes - 1) * 0.5, (given - 1) * 0.5]
    assert [y.astype(float).tolist() for y in results] == [y.tolist() for y in expected]


@pytest.mark.parametrize("storage", repeats(["i3", "u3", "u5", "i6"], quick=["u5"]))
def test_weights_in_blocks_stay_packed(storage, driver):
    bits, random = int(storage[1:]), np.random.default_rng(0)
    low = 0 if storage[0] == "u" else -(1 << bits - 1)
    codes, zeros = (random.integers(low, low + (1 << bits), shape) for shape in ((256, 16), (2, 16)))
    scales, x = random.integers(1, 9, (2, 16)) / 8, random.integers(-4, 5, (1, 256)).astype(np.float32)
    rows = (
        ", ".join(f"{s}:{z}" for s, z in zip(*row, strict=True)) for row in zip(scales, zeros, strict=True)
    )
    grid = ", ".join(f"{{{row}}}" for row in rows)
    text = f"""!q = !quant.uniform<{storage}:f32:{{0:128, 1:1}}, {{{grid}}}>
    func.func @main(%x: tensor<1x256xf32>) -> tensor<1x16xf32> {{
      %0 = arith.constant dense<{signed(codes, bits).tolist()}> : tensor<256x16xi{bits}>
      %1 = quant.scast %0 : tensor<256x16xi{bits}> to tensor<256x16x!q>
      %w = quant.dcast %1 : tensor<256x16x!q> to tensor<256x16xf32>
      %zeros = arith.constant dense<0.0> : tensor<1x16xf32>
      %y = linalg.matmul ins(%x, %w : tensor<1x256xf32>, tensor<256x16xf32>)
        outs(%zeros : tensor<1x16xf32>) -> tensor<1x16xf32>
      return %y : tensor<1x16xf32>
    }}"""
    (result,), artifact = run(text, [x], driver)
    np.testing.assert_array_equal(result, x @ ((codes - zeros.repeat(128, 0)) * scales.repeat(128, 0)))
    assert len(artifact.data) <= codes.size * max(bits, 4) / 8 + 600


def test_arithmetic_at_an_odd_width_is_refused_by_name():
    text = """func.func @main(%x: tensor<4xi5>) -> tensor<4xi5> {
      %0 = arith.addi %x, %x : tensor<4xi5>
      return %0 : tensor<4xi5>
    }"""
    with pytest.raises(pipeline.CompileError, match=r"arith\.addi is not supported for i5"):
        pipeline.compile(parse(text))
