"""Faults of PyTorch and torch-mlir that the front end works around. If one fails, a workaround can go."""

import io
import re
import zipfile

import pytest
import torch
from torch_mlir import fx, ir
from torch_mlir.compiler_utils import TorchMlirCompilerError

from frontends.harness import Function, floats

OPS = torch.ops.quantized


def lowered(function, *inputs):
    return str(fx.export_and_import(Function(function), *inputs, output_type="linalg-on-tensors"))


def test_the_parser_refuses_a_byte_order_mark():
    with pytest.raises(ir.MLIRError):
        ir.Module.parse("\ufeffmodule {}", ir.Context())


def test_a_diagnostics_location_is_not_downcast():
    with pytest.raises(ir.MLIRError) as error:
        ir.Module.parse("nonsense", ir.Context())
    assert type(error.value.error_diagnostics[0].location) is ir.Location


def test_rowwise_bags_ignore_their_mode():
    table, ids, offsets = OPS.embedding_bag_byte_prepack(floats(4, 8)), torch.arange(3), torch.tensor([0])
    total, mean = (OPS.embedding_bag_byte_rowwise_offsets(table, ids, offsets, mode=mode) for mode in (0, 1))
    assert torch.equal(total, mean)


def test_four_bit_bags_have_no_shape_function():
    assert not torch._C._dispatch_has_kernel_for_dispatch_key(
        "quantized::embedding_bag_4bit_rowwise_offsets", "Meta"
    )


def test_pytorch_loads_damaged_weights():
    model, stream = torch.nn.Linear(4, 4), io.BytesIO()
    torch.export.save(torch.export.export(model, (floats(4),)), stream)
    damaged = io.BytesIO(stream.getvalue().replace(model.weight.detach().numpy().tobytes(), bytes(64)))
    assert zipfile.ZipFile(damaged).testzip()
    damaged.seek(0)
    assert not torch.export.load(damaged).state_dict["weight"].any()


def test_an_update_of_rows_becomes_a_scatter_of_single_elements():
    text = lowered(lambda x, i, v: x.index_copy(1, i, v), floats(2, 8, 4), torch.arange(3), floats(2, 3, 4))
    assert "tensor<24x3xi64>" in text


def test_select_scatter_becomes_a_select_over_the_whole_tensor():
    assert "insert_slice" not in lowered(lambda x, v: x.select_scatter(v, 0, 1), floats(3, 4), floats(4))


def test_a_pad_that_shifts_is_folded_away():
    assert "return %arg0" in lowered(lambda x: torch.nn.functional.pad(x, [1, -1]), floats(2, 4))


def test_a_scan_of_halves_rounds_at_every_step():
    assert re.search(r"arith.addf .* : bf16", lowered(lambda x: x.cumsum(0), floats(9).bfloat16()))


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: torch.nn.functional.max_pool2d(x, 2), [floats(2, 4, 4)]),
        (lambda x: x.cumprod(0, dtype=torch.float32), [floats(3)]),
        (torch.fmax, [floats(3, 1), floats(1, 3)]),
        (lambda x: x.sort(stable=True), [floats(3)]),
    ],
)
def test_forms_that_torch_mlir_does_not_lower(function, inputs):
    with pytest.raises(TorchMlirCompilerError):
        lowered(function, *inputs)
