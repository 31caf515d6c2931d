"""TOSA, against its reference model."""

import re

import numpy as np
import pytest

import pipeline
from dialects.program import assert_agree, parse, run, written
from dialects.tosa_cases import CASES, EXPECTED, rescale, reshape
from pipeline._frontends.mlir.dialects.tosa import CHECKED
from support.marks import repeats


def expected(name):
    with np.load(EXPECTED) as archive:
        return [archive[key] for key in archive if key.rpartition(".")[0] == name]


@pytest.mark.parametrize("name", repeats(CASES, quick=["rescales", "scatters"]))
def test_ops_agree_with_the_reference_model(name, driver):
    assert_agree(run(*written("tosa", CASES[name]), driver)[0], expected(name))


def test_an_int8_network_is_exact_and_runs_on_integer_kernels(driver):
    results, artifact = run(*written("tosa", CASES["network"]), driver)
    assert_agree(results, expected("network"))
    assert len(np.unique(results[0])) > 40
    assert sum(kernel.kind.endswith("w8a8") for kernel in artifact.manifest.kernels) >= 3


@pytest.mark.models
def test_a_rescale_needs_no_64_bit_integers(each_driver):
    assert_agree(run(*written("tosa", CASES["rescales"]), each_driver)[0], expected("rescales"))


def test_every_op_that_is_let_through_has_a_case():
    texts = (written("tosa", case)[0] for case in CASES.values())
    assert {name for text in texts for name in re.findall(r'"(tosa\.\w+)"', text)} == {
        *CHECKED,
        "tosa.scatter",
    }


def test_quant_types_only_name_the_storage(driver):
    def program(p):
        x = p.given(np.uint8([[0, 3, 200, 255]]), "!quant.uniform<u8:f32, 0.1:128>")
        codes = rescale(p, x, "i8", [30], (-128, 0), "SINGLE", unsigned=(True, False), power=True)
        return p.op("identity", reshape(p, codes, 4))

    text, inputs = written("tosa", program)
    text = re.sub(r"<1x!quant[^>]*>>", "<1xi8>", text).replace("4xi8>", "4x!quant.uniform<i8:f32, 0.1>>")
    assert run(text, inputs, driver)[0][0].tolist() == [-128, -125, 72, 127]


@pytest.mark.models
def test_a_dynamic_batch_stays_or_takes_its_size(driver):
    text, inputs = written("tosa", CASES["products_i8"])
    text = re.sub(r"<2x(7x6x4|5x3x5|5x3x8|10x7x8|5x9|9x3|5x3)xi", r"<?x\1xi", text)
    assert "tensor<?x5x3x5xi32>" in str(pipeline.lower(parse(text), "linalg"))
    shapes = {f"arg{n}": array.shape for n, array in enumerate(inputs)}
    assert_agree(run(text, inputs, driver, shapes=shapes)[0], expected("products_i8"))


SUM = """
func.func @main(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %0 = tosa.add %x, %y : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  %1 = tosa.sub %0, %x : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  return %1 : tensor<?x?xf32>
}
"""


@pytest.mark.parametrize("rows", [(1, 8), 1])
def test_two_dynamic_operands_meet(rows, driver):
    assert "cf.assert" in str(pipeline.lower(parse(SUM), "linalg"))
    x = np.float32([[1, 9], [7, 2], [3, 4]])
    y = x[: 1 if rows == 1 else 3] * 2
    results, _ = run(SUM, [x, y], driver, shapes={"arg0": [(1, 8), (1, 4)], "arg1": [rows, (1, 4)]})
    assert_agree(results, [x + y - x])


def test_what_is_not_checked_is_refused_by_name():
    def program(p):
        return rescale(p, p.input((1, 4, 2), "i8"), "i8", [30], mode="INEXACT")

    with pytest.raises(pipeline.CompileError, match=r"tosa.rescale is not supported with INEXACT_ROUND"):
        pipeline.compile(parse(written("tosa", program)[0]))


SCATTER = """!x = tensor<?x4x2x!quant.uniform<u8:f32, 0.5>>
!new = tensor<?x1x2x!quant.uniform<u8:f32, 0.5>>
func.func @main(%x: !x, %rows: tensor<?x1xi32>, %new: !new) -> !x {
  %0 = tosa.scatter %x, %rows, %new : (!x, tensor<?x1xi32>, !new) -> !x
  %1 = tosa.reverse %0 {axis = 2 : i32} : (!x) -> !x
  return %1 : !x
}
"""


def test_a_scatter_takes_codes_and_a_range_and_checks_its_indices(driver):
    x, new = np.zeros((2, 4, 2), np.uint8), np.uint8([[[200, 1]], [[2, 3]]])
    shapes = {"arg0": [(1, 3), 4, 2], "arg1": [(1, 3), 1], "arg2": [(1, 3), 1, 2]}
    with pipeline.load(pipeline.compile(parse(SCATTER), target=driver.target, shapes=shapes)) as model:
        result = model(x, np.int32([[3], [0]]), new)
        with pytest.raises(pipeline.PipelineError, match="out of range"):
            model(x, np.int32([[4], [0]]), new)
    x[[0, 1], [3, 0]] = new[:, 0]
    np.testing.assert_array_equal(result, x[..., ::-1])


@pytest.mark.models
def test_fourier_transforms(driver):
    text = """!t = tensor<2x4x8xf32>
    !half = tensor<2x4x5xf32>
    func.func @main(%a: !t, %b: !t) -> (!half, !half, !t, !t, !t, !t) {
      %0:2 = tosa.rfft2d %a : (!t) -> (!half, !half)
      %1:2 = tosa.fft2d %a, %b {inverse = false} : (!t, !t) -> (!t, !t)
      %2:2 = tosa.fft2d %a, %b {inverse = true} : (!t, !t) -> (!t, !t)
      return %0#0, %0#1, %1#0, %1#1, %2#0, %2#1 : !half, !half, !t, !t, !t, !t
    }"""
    a, b = np.random.default_rng(0).standard_normal((2, 2, 4, 8), np.float32)
    spectra = np.fft.rfft2(a), np.fft.fft2(a + 1j * b), np.fft.ifft2(a + 1j * b, norm="forward")
    assert_agree(run(text, [a, b], driver)[0], [part for z in spectra for part in (z.real, z.imag)])
