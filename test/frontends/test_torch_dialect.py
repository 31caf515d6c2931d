"""The torch dialect as torch-mlir writes it, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torchao  # noqa: F401  Both register ops.
from torch.export import Dim
from torch.nn import functional
from torch_mlir import fx

import pipeline
from dialects.program import parse
from frontends.harness import Function, assert_close, floats
from frontends.test_value_errors import CASES as VALUE_ERRORS
from pipeline._frontends.mlir.torch_dialect.checked import UNGATED_ROWS, checked_pairs
from pipeline._frontends.mlir.torch_dialect.ops import family_of
from pipeline._frontends.mlir.torch_dialect.signatures import OPERAND_NAMES
from pipeline._frontends.pytorch.missing_ops import missing_ops
from support.marks import repeats
from support.ranges import poison

CODES = torch.tensor(
    [[200, 3, 130, 7], [255, 128, 127, 0], [1, 250, 2, 99], [140, 9, 8, 201]], dtype=torch.uint8
)


def where_torch_mlir_is_wrong(codes, x):
    pooled = functional.max_pool2d(codes[:, None, None], (1, 2))
    return codes.sum(1), codes.sort(1).values, pooled, functional.gelu(x * 2, approximate="tanh"), x.cumsum(0)


def written(function, *inputs, dynamic=False, **options):
    shapes = (({0: Dim.DYNAMIC},) * len(inputs),) if dynamic else None
    return parse(str(fx.export_and_import(Function(function), *inputs, dynamic_shapes=shapes, **options)))


@pytest.fixture(scope="module")
def with_dynamic_rows():
    return written(where_torch_mlir_is_wrong, CODES, floats(4, 16), dynamic=True)


@pytest.mark.parametrize("dialect", ["raw", "torch"])
def test_bytes_have_no_sign_and_gelu_is_exact(dialect, driver):
    inputs = CODES, floats(4, 16)
    module = written(where_torch_mlir_is_wrong, *inputs, output_type=dialect)
    for model in (pipeline.load(module, "reference"), pipeline.load(pipeline.compile(module))):
        assert_close(model(*inputs), where_torch_mlir_is_wrong(*inputs))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_layers_that_were_not_decomposed():
    def function(x, w, grid):
        return (
            functional.instance_norm(x, weight=w[0, :, 0, 0]),
            functional.threshold(x, 0.3, -2),
            functional.grid_sample(x, grid, padding_mode="reflection", align_corners=False),
            functional.conv2d(x, w, padding="same", dilation=(1, 2)),
            functional.conv2d(x[0], w, padding="valid"),
        )

    inputs = floats(2, 4, 5, 6), floats(3, 4, 2, 3), floats(2, 3, 3, 2)
    module = written(function, *inputs, decomposition_table={}, output_type="raw")
    assert all(f"aten.{op}" in str(module) for op in ("instance_norm", "threshold", "conv2d.padding"))
    assert_close(pipeline.load(module, "reference")(*inputs), function(*inputs))


def test_so_it_is_along_a_range(with_dynamic_rows, driver):
    shapes = {"arg0": [(1, 6), 4], "arg1": [(1, 6), 16]}
    with pipeline.load(pipeline.compile(with_dynamic_rows, shapes=shapes)) as model:
        for rows in (4, 1, 3):
            inputs = CODES[:rows], floats(rows, 16)
            assert_close(poison(model)(*inputs), where_torch_mlir_is_wrong(*inputs))


def test_where_dynamic_dimensions_stay_a_wrong_lowering_is_refused(with_dynamic_rows):
    with pytest.raises(pipeline.CompileError) as error:
        pipeline.lower(with_dynamic_rows, "imported")
    assert "aten.sum.dim_IntList is not supported for ui8 on dynamic dimensions: give" in str(error.value)
    assert "gelu" not in str(error.value)


def test_pointwise_ops_keep_their_dynamic_dimensions():
    def function(codes, x):
        return functional.gelu(x, approximate="tanh").clamp(max=1) * x.shape[0], codes.abs() > x[:, :4] * 99

    module = pipeline.lower(written(function, CODES, floats(4, 16), dynamic=True), "optimized")
    assert "-> (tensor<?x16xf32>, tensor<?x4xi1>" in str(module)
    inputs = CODES[:3], floats(3, 16).index_fill(1, torch.tensor(2), torch.nan)
    fixed = pipeline.lower(module, "imported", shapes={"arg0": (3, 4), "arg1": (3, 16)})
    assert_close(pipeline.load(fixed, "reference")(*inputs), function(*inputs))


def test_an_operator_without_a_definition_takes_a_fixed_size():
    def function(x):
        return x.sort(dim=0, stable=True).indices + 1

    module = written(function, floats(5, 2), dynamic=True)
    assert 'torch.operator "torch.aten.sort.stable"' in str(module)
    fixed = pipeline.lower(module, "imported", shapes={"arg0": (3, 2)})
    assert_close(pipeline.load(fixed, "reference")(floats(3, 2)), function(floats(3, 2)))


def test_an_op_that_is_not_shown_right_for_a_type_is_refused():
    module = written(torch.dot, CODES[0], CODES[1], decomposition_table={})
    with pytest.raises(pipeline.CompileError, match=r"aten\.dot is not supported for ui8"):
        pipeline.lower(module, "imported")


@pytest.mark.parametrize("options", [{"decomposition_table": {}}, {"dynamic": True}])
def test_a_pad_that_shifts_is_not_folded_away(options):
    def function(x):
        return functional.pad(x, [1, -1, -1, 1], value=2)

    module = pipeline.lower(
        written(function, floats(3, 2, 4), **options), "imported", shapes={"arg0": (3, 2, 4)}
    )
    assert_close(pipeline.load(module, "reference")(floats(3, 2, 4)), function(floats(3, 2, 4)))


def test_a_change_in_place_is_refused_though_its_result_is_unused():
    def function(table, ids):
        return functional.embedding(ids, table + 1, max_norm=1.0)

    module = written(function, floats(5, 3), torch.tensor([4, 0]), decomposition_table={})
    with pytest.raises(pipeline.CompileError, match="embedding_renorm_ changes a tensor in place"):
        pipeline.lower(module, "imported")


# In the raw form, PyTorch's decompositions or torch-mlir's importer have dropped the others' checks.
REJECTED = ["//", "%", "number /", "one_hot above", "one_hot below", "one_hot of one class", "fake_quantize"]


@pytest.mark.parametrize("name", repeats([*REJECTED, "nll_loss"], quick=["number /", "one_hot above"]))
def test_a_value_that_pytorch_rejects_is_an_error(name, driver):
    function, *inputs, message = VALUE_ERRORS[name]
    good, bad = map(torch.as_tensor, inputs)
    module = written(function, good)
    for model in (pipeline.load(module, "reference"), pipeline.load(pipeline.compile(module))):
        with pytest.raises(pipeline.InputError, match=message):
            model(bad)
        assert_close(model(good), function(good))


def test_one_hot_is_refused_where_it_could_not_check_its_classes():
    module = written(lambda x: functional.one_hot(x, 3), torch.tensor([2, 0, 1]), dynamic=True)
    with pytest.raises(pipeline.CompileError, match="one_hot is not supported for si64 on dynamic"):
        pipeline.lower(module, "imported")


def test_a_bag_counts_its_padding_index_from_the_end():
    def function(table, ids, offsets):
        return torch.embedding_bag(table, ids, offsets, False, 1, False, None, False, -1)[0]

    inputs = floats(5, 3), torch.tensor([4, 0, 4, 2]), torch.tensor([0, 2])
    module = written(function, *inputs, decomposition_table={})
    assert_close(pipeline.load(module, "reference")(*inputs), function(*inputs))


def test_a_dimension_out_of_range_is_named():
    text = """!t = !torch.vtensor<[2,3],f32>
      func.func @main(%x: !t) -> !t {
        %dim = torch.constant.int 5
        %none = torch.constant.none
        %y = torch.aten.cumsum %x, %dim, %none : !t, !torch.int, !torch.none -> !t
        return %y : !t
      }"""
    with pytest.raises(pipeline.CompileError, match="cumsum: the dimension 5 is out of range"):
        pipeline.lower(parse(text), "imported")


def test_quantized_tensors_become_quant_ops():
    text = """!f = !torch.vtensor<[6],f32>  !q = !torch.vtensor<[6],!torch.quint8>
      !c = !torch.vtensor<[6],ui8>
      func.func @main(%x: !f) -> (!c, !f) {
        %scale = torch.constant.float 0.1
        %zero = torch.constant.int 130
        %quint8 = torch.constant.int 13
        %0 = torch.aten.quantize_per_tensor %x, %scale, %zero, %quint8
            : !f, !torch.float, !torch.int, !torch.int -> !q
        %codes = torch.aten.int_repr %0 : !q -> !c
        %1 = torch.aten._make_per_tensor_quantized_tensor %codes, %scale, %zero
            : !c, !torch.float, !torch.int -> !q
        %y = torch.aten.dequantize.tensor %1 : !q -> !f
        return %codes, %y : !c, !f
      }"""
    x = np.float32([-20, -1.26, 0.04, 0.25, 7, 20])
    codes = np.clip(np.rint(x * (1 / np.float32(0.1))) + 130, 0, 255)
    module = pipeline.lower(parse(text), "imported")
    assert "quant.qcast" in str(module)
    found, values = pipeline.load(module, "reference")(x)
    assert (found.tolist(), values.tolist()) == (codes.tolist(), ((codes - 130) * np.float32(0.1)).tolist())


@missing_ops()
def test_operands_have_the_names_of_pytorchs_schemas():
    for op, names in OPERAND_NAMES.items():
        namespace, packet, overload = (*op.split("."), "default")[:3]
        schema = getattr(getattr(getattr(torch.ops, namespace), packet), overload)._schema
        assert names == tuple(argument.name for argument in schema.arguments[: len(names)]), op


def test_the_table_lists_every_lowering():
    assert {row for row, _ in checked_pairs() if "." not in row} == set(
        map(family_of, OPERAND_NAMES)
    ) - UNGATED_ROWS


def test_a_transposed_convolution_that_keeps_its_sizes_open_needs_finite_weights():
    x, weights = floats(2, 1, 3, 3), floats(1, 1, 2, 2)
    fixed = written(lambda x: functional.conv_transpose2d(x, weights, stride=2), x, dynamic=True)
    assert "?" in str(pipeline.lower(fixed, "linalg"))
    given = written(lambda x: functional.conv_transpose2d(x, x[:1, :, 1:, 1:], stride=2), x, dynamic=True)
    with pytest.raises(pipeline.CompileError, match=r"\(transposed\) on dynamic dimensions"):
        pipeline.lower(given, "linalg")
