"""PyTorch's ops that are left to a plugin, or kept."""

import pytest
import torch
from torch.nn import functional

import pipeline
from frontends.harness import Function, assert_close, floats, imported, op_counts
from opaque.plugins import apply, flip, lowering
from support.ranges import poison

FLIP = lowering("tests.flip")


@torch.library.custom_op("tests::flip", mutates_args=())
def flip_rows(
    x: torch.Tensor, bias: torch.Tensor | None, axes: list[int], mode: str = "fast"
) -> torch.Tensor:
    return x.flip(0)


@torch.library.custom_op("tests::negate", mutates_args=["x"])
def negate(x: torch.Tensor) -> None:
    x.neg_()


@torch.library.custom_op("tests::log", mutates_args=())
def log(x: torch.Tensor) -> None:
    print(x)


flip_rows.register_fake(lambda x, *_: torch.empty_like(x))
log.register_fake(lambda x: None)
MODEL = Function(lambda x: flip_rows(x.relu(), None, [0]) * x)


def test_a_custom_op_keeps_its_types_and_attributes():
    attributes = '{axes = [0], mode = "fast", operand_names = ["x"]} : (tensor<3x4xf32>) -> tensor<3x4xf32>'
    assert attributes in str(imported(MODEL, floats(3, 4)))
    with pytest.raises(
        pipeline.CompileError, match=r'py:.*tests.flip is not supported\nA plugin .*"tests.flip"'
    ):
        pipeline.compile(MODEL, floats(3, 4), "portable")


@pytest.mark.models
def test_verify_compares_a_lowering_with_the_ops_own_code():
    assert pipeline.verify(MODEL, floats(3, 4), passes=FLIP, device="reference").verified
    wrong = lowering("tests.flip", rewrite=lambda op: [op.operands[0]])
    assert not pipeline.verify(MODEL, floats(3, 4), passes=wrong, device="reference").passed


@pytest.mark.models
def test_a_custom_op_is_lowered_along_a_range():
    with pipeline.load(
        pipeline.compile(MODEL, floats(3, 4), shapes={"arr_0": [(2, 9), 4]}, passes=FLIP)
    ) as model:
        for x in (floats(9, 4), floats(4, 4)):
            assert_close(poison(model)(x), MODEL(x), 0)


def test_a_changed_operand_is_one_more_result():
    def function(x):
        y = x.relu()
        before = y + 1
        negate(y[1:])
        return before * y

    passes = lowering("tests.negate", rewrite=lambda op: [apply("arith.negf", op.operands[0])])
    module = imported(Function(function), x := floats(3, 4))
    assert 'mutates = ["x"]' in str(module)
    assert_close(pipeline.load(module, "reference", passes=passes)(x), function(x), 0)


def test_an_op_with_only_effects_is_not_dropped():
    with pytest.raises(pipeline.CompileError, match=r"tests.log is not supported: it has no result"):
        imported(Function(lambda x: (log(x), x + 1)[1]), floats(3))


def test_an_aten_op_that_we_lack_arrives_whole():
    assert op_counts(imported(Function(torch.nextafter), floats(3), floats(1)))["aten.nextafter"] == 1


@pytest.mark.models
def test_a_saved_program_needs_no_library(tmp_path):
    path, x = tmp_path / "model.pt2", floats(5, 4)
    with torch.library._scoped_library("gone", "DEF") as library:
        library.define("flip(Tensor x, Tensor?[] others, float gain, str mode) -> (Tensor, Tensor)")
        library.impl("flip", lambda x, *_: (x.flip(0), x.neg()), "CompositeExplicitAutograd")
        model = Function(lambda x: torch.sub(*torch.ops.gone.flip(x, [None, x], 0.5, "a'\"\n")))
        rows = torch.export.Dim("rows", min=2, max=9)
        torch.export.save(torch.export.export(model, (x,), dynamic_shapes=[({0: rows},)]), path)
    assert r'gain = 5.000000e-01 : f64, mode = "a' + r"'\22\0A" in str(pipeline.lower(path, "imported"))
    passes = lowering(
        "gone.flip", rewrite=lambda op: [flip(op.operands[0]), apply("arith.negf", op.operands[1])]
    )
    assert_close(pipeline.load(path, "reference", passes=passes)(x), x.flip(0) + x, 0)
    assert not pipeline.verify(path, passes=passes, device="reference").verified


@pytest.mark.models
def test_torch_compile_takes_a_plugin_and_refuses_without():
    x, options = floats(3, 4), {"device": "reference"}
    with torch.no_grad():
        kept = options | {"passes": FLIP, "keep": ["relu", "gelu"]}
        assert_close(torch.compile(MODEL, backend="pipeline", options=kept)(x), MODEL(x), 0)
        torch.compiler.reset()
        with pytest.raises(pipeline.CompileError, match=r"tests.flip is not supported"):
            torch.compile(MODEL, backend="pipeline", options=options)(x)


def layers(x, weight):
    for _ in range(3):
        x = functional.silu(functional.linear(x, weight)) + x
    return x


def test_an_op_is_kept_whole_though_it_is_decomposed():
    model = Function(layers, floats(4, 4))
    program = torch.export.export(model, (floats(3, 4),))
    module = pipeline.lower(program, "imported", keep=["aten::silu", "Linear"])
    assert op_counts(module)["func.call"] == 6
    assert_close(pipeline.load(module, "reference")(floats(3, 4)), model(floats(3, 4)))
    assert op_counts(pipeline.lower(program, "imported"))["func.call"] == 0


def test_attention_reaches_a_plugin_though_it_could_draw_numbers():
    name = "aten.scaled_dot_product_attention"
    model = Function(lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=True))
    assert op_counts(imported(model, floats(1, 2, 3, 4), keep=[name], passes=lowering(name)))[name] == 1


def test_a_kept_op_that_a_plugin_knows_is_not_decomposed():
    passes = lowering("aten.linear", "aten.silu")
    module = imported(
        Function(layers, floats(4, 4)), floats(3, 4), keep=["linear", "aten.silu"], passes=passes
    )
    assert (op_counts(module)["aten.linear"], op_counts(module)["aten.silu"]) == (3, 3)
