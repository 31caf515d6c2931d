"""What a pattern's author gets from `dialect_passes` alone."""

import re

import numpy as np
import pytest
from torch_mlir import ir

import dialect_passes as kit
import pipeline
from dialect_passes import DEFAULT_PASSES, Declined, Pattern, PatternPass, only_moves
from passes.graph import Graph, Node, params
from pipeline_ir import build, tensors
from pipeline_ir.sizes.dynamic import DYNAMIC, sizes_of
from pipeline_ir.traversal import nested_ops
from support.command import command
from support.marks import repeats
from support.tools import ROOT

PER_TENSOR, PER_ROW = params(0.5, 3), params([[0.5], [0.25], [2]], [[3], [0], [-1]])
DECLARE = """\
from dialect_passes import PatternPass, only_moves
NPU = PatternPass("npu", [only_moves("npu.swap", {0: 1, 1: 0})])
"""
LOWER = PatternPass(
    "lower",
    [Pattern("swap", "npu.swap", lambda op: True, lambda op, _: [tensors.transpose(op.operands[0], [1, 0])])],
)


def graph(**options):
    context = ir.Context()
    context.allow_unregistered_dialects = True
    return Graph(context, **options)


def swap(x, *others):
    """An opaque transpose."""
    result = build.tensor_type(x.value.type.shape[::-1], x.value.type.element_type)
    return Node(build.create("npu.swap", result, [x.value, *others]), x.array.T)


def declared(axes=None):
    return [*DEFAULT_PASSES, PatternPass("npu", [only_moves("npu.swap", axes)])]


def swapped_types(module):
    return [str(op.result.type.element_type) for op in nested_ops(module.operation) if op.name == "npu.swap"]


def round_trip(q):
    with graph() as g:
        g.finish(g.q(swap(g.dq(g.codes(3, 4), q)), q.regrid(np.transpose)))
    return g


@pytest.mark.parametrize(
    ("q", "axes", "element"),
    [
        (PER_TENSOR, None, "i8"),
        (PER_ROW, None, "f32"),
        (PER_ROW, {1: 0}, "f32"),
        (PER_ROW, {0: -1}, "i8"),
        (PER_ROW, lambda op: {0: op.result.type.rank - 1}, "i8"),
        (PER_TENSOR, lambda op: Declined("not this one"), "f32"),
    ],
)
def test_a_pair_cancels_across_a_declared_move(q, axes, element, jit):
    g = round_trip(q)
    kit.apply_passes(g.module, declared(axes))
    assert swapped_types(g.module) == [element] and ("quant." in str(g.module)) == (element == "f32")
    LOWER.run(g.module)
    g.check(jit)


def test_a_declaration_holds_for_one_compilation():
    source = round_trip(PER_TENSOR).module
    assert swapped_types(pipeline.lower(source, "linalg", passes=declared())) == ["i8"]
    assert swapped_types(pipeline.lower(source, "linalg")) == ["f32"]


@pytest.mark.models
def test_a_later_pass_lowers_the_op_on_codes(driver):
    g = round_trip(PER_ROW)
    artifact = pipeline.compile(g.module, target=driver.target, passes=[*declared({0: 1}), LOWER])
    with pipeline.load(artifact) as model:
        g.check_results([model(*g.inputs)])


def test_a_plugin_s_kernel_gets_the_codes(driver):
    with graph() as g:
        x = g.dq(g.codes(8), PER_TENSOR)
        shuffled = Node(build.create("npu.shuffle", x.value.type, [x.value]), x.array.reshape(2, 4).T.ravel())
        g.finish(g.q(shuffled, PER_TENSOR))
    passes = [*DEFAULT_PASSES, PatternPass("npu", [only_moves("npu.shuffle")])]
    kernels = kit.Registry([ROOT / "examples/plugin/shuffle.py"]).kernels
    artifact = pipeline.compile(g.module, target=driver.target, passes=passes, kernels=kernels)
    assert len(artifact.manifest.entry_points[0].dispatches) == 1
    with pipeline.load(artifact) as model:
        g.check_results([model(*g.inputs)])


def test_a_cat_splits_and_q_rises_across_it(jit):
    with graph() as g:
        cat = g.cat([swap(g.dq(g.codes(3, 4), PER_TENSOR)), swap(g.floats(3, 2))], 0)
        g.finish(g.q(cat, PER_TENSOR), g.clamp(cat))
    remarks = kit.apply_passes(g.module, declared())
    assert "split-cat" in {remark.pattern for remark in remarks if remark.fired}
    assert g.ops()["tensor.concat i8"] == g.ops()["quant.qcast"] == 1
    LOWER.run(g.module)
    g.check(jit)


def test_it_is_not_copied_for_the_sake_of_its_sizes():
    with graph() as g:
        x = g.floats(3, 4)
        y = swap(Node(tensors.cast(x.value, [DYNAMIC, DYNAMIC]), x.array))
        like = build.fill(sizes_of(y.value), build.scalar(1, "i8"))
        g.finish(g.q(y, PER_TENSOR), Node(like, np.ones((4, 3), np.int8)))
    kit.apply_passes(g.module, declared())
    assert swapped_types(g.module) == ["f32"]


def test_a_file_or_an_installed_package_declares_it(tmp_path, monkeypatch):
    (source := tmp_path / "model.mlir").write_text(str(round_trip(PER_ROW).module))
    (tmp_path / "npu_moves.py").write_text(DECLARE)
    flags = ["compile", source, "--enable", "npu", "--emit", "linalg"]
    from_file = command(*flags, "--load-pass-plugin", tmp_path / "npu_moves.py").succeeded()
    assert "f32" not in from_file
    (folder := tmp_path / "npu_moves-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: npu_moves\nVersion: 1\n")
    (folder / "entry_points.txt").write_text("[pipeline.passes]\nnpu = npu_moves:NPU\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert command(*flags).succeeded() == from_file


@pytest.mark.parametrize(
    ("axes", "phrase"),
    [
        ({2: 0}, "the axis 2"),
        ({0: 0}, "is not as long as axis 0"),
        ({0: 1, 1: 1}, "names an axis twice"),
        ([1, 0], "must be a dict of ints"),
    ],
)
def test_axes_that_cannot_be_are_refused(axes, phrase):
    with pytest.raises(pipeline.PipelineError, match=phrase):
        kit.apply_passes(round_trip(PER_TENSOR).module, declared(axes))


def test_an_op_with_two_float_operands_is_no_move():
    with graph() as g:
        g.finish(g.q(swap(g.floats(3, 4), g.floats(3, 4).value), PER_TENSOR))
    (remark,) = kit.apply_passes(g.module, declared())
    assert not remark.fired and "another operand" in remark.message


def test_an_operand_is_read_through_views_and_padding(jit):
    with graph() as g:
        codes = g.codes(3, 4)
        x = g.pad(g.transpose(g.dq(codes, PER_ROW), [1, 0]), [1, 0], [0, 0])
        operand = kit.QuantizedOperand.of(x.value)
        assert operand.parameters == PER_ROW.regrid(np.transpose)
        assert kit.QuantizedOperand.of(g.clamp(x).value) is None
        padded = np.concatenate([PER_ROW.zeros.T.astype(np.int8), codes.array.T])
        again = kit.dequantize(operand.codes(), operand.parameters)
        g.finish(Node(operand.codes(), padded), Node(again, x.array))
    g.check(jit)


@pytest.mark.parametrize(
    ("scales", "limits", "phrase"),
    [
        (0.0, None, "positive f32"),
        (1.0, (0, 300), "limits"),
        ([1, 2], None, "grid"),
        ([[1], [2]], None, "grid"),
    ],
)
def test_parameters_that_no_type_holds_are_an_error(scales, limits, phrase):
    with graph() as g, pytest.raises(pipeline.CompileError, match=phrase):
        kit.quantize(g.floats(3, 4).value, kit.Quantization.make("i8", scales, limits=limits))


@pytest.mark.parametrize(
    ("storage", "zero", "phrase"), [("ui8", 0, "signed"), (np.int8, 0, "i8"), ("i8", 2.5, "whole")]
)
def test_a_slip_in_making_parameters_is_named(storage, zero, phrase):
    with pytest.raises(pipeline.CompileError, match=phrase):
        kit.Quantization.make(storage, 0.5, zero)


def test_a_constant_may_have_either_byte_order():
    with graph():
        assert kit.read_constant(kit.make_constant(np.array([1, 2], ">f4"))).tolist() == [1, 2]


def test_passes_are_a_list_of_passes():
    for passes, phrase in (([kit.only_moves("npu.swap")], "PatternPass"), (kit.FoldQdq(), "must be a list")):
        with pytest.raises(pipeline.UsageError, match=phrase):
            pipeline.lower(ROOT / "examples/demo.mlir", "optimized", passes=passes)


def test_the_kinds_of_linalg_ops():
    module = pipeline.lower(ROOT / "examples/demo.mlir", "imported")
    views = filter(None, map(kit.Structured.of, nested_ops(module.operation)))
    kinds = {view.op.name: (view.is_contraction, view.is_elementwise) for view in views}
    assert kinds["linalg.matmul"] == (True, False) and kinds["linalg.fill"] == (False, True)


@pytest.mark.parametrize("storage", repeats(["i8", "u8"], quick=["u8"]))
def test_the_example_s_table_gives_the_same_codes(storage, driver):
    with Graph() as g:
        codes = g.input(np.arange(512).astype(np.int8).reshape(8, 64))
        x = g.transpose(g.dq(codes, params(0.03, 5, storage)), [1, 0])
        root = build.elementwise([x.value], "f32", lambda element: build.apply("math.absf", element))
        g.finish(g.q(Node(root, np.abs(x.array)), params(0.02, -100)))
    lookup = kit.Registry([ROOT / "examples/plugin/lookup.py"]).create("lookup")
    optimized = pipeline.lower(g.module, "optimized", passes=[*DEFAULT_PASSES, lookup])
    assert re.search(r"tensor.extract .* tensor<256xi8>", str(optimized))
    with pipeline.load(pipeline.compile(optimized, target=driver.target)) as model:
        g.check_results([model(*g.inputs)])


def test_the_guide_names_the_whole_kit():
    guide = (ROOT / "docs/extending.md").read_text()
    borrowed = [
        name
        for name in kit.__all__
        if getattr(getattr(kit, name), "__module__", "").startswith("pipeline_ir")
    ]
    assert borrowed and all(f"`{name}" in guide for name in borrowed)
