"""The IR after any pass compiles on, as it is or edited. An edit takes effect, or is refused."""

import re
import textwrap
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline._driver.phases import all_stages
from pipeline_kernels import BACKEND_PASSES
from support.command import command

PASSES = [stage.name for stage in all_stages()]
BACK_END = [backend_pass.name for backend_pass in BACKEND_PASSES]
ROOT = Path(__file__).parents[2]
X = np.random.default_rng(0).standard_normal((4, 8)).astype(np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal((8, 8)).round(2).astype(np.float32)
# Two linears and a concat, then attention, and a write into state.
MODEL = f"""
!t = tensor<4x8xf32>
!wide = tensor<8x8xf32>
func.func @main(%x: !t, %at: tensor<1x1xi32>, %old: !t {{pipeline.state = "rows"}})
    -> (!t, !t {{pipeline.state = "rows"}}) {{
  %w = arith.constant dense<{WEIGHTS.tolist()}> : !wide
  %zeros = arith.constant dense<0.0> : !t
  %0 = linalg.matmul ins(%x, %w : !t, !wide) outs(%zeros : !t) -> !t
  %hidden = math.tanh %0 : !t
  %1 = linalg.matmul ins(%hidden, %w : !t, !wide) outs(%zeros : !t) -> !t
  %next = math.sin %1 : !t
  %keys = tensor.concat dim(0) %hidden, %next : (!t, !t) -> !wide
  %scores = linalg.matmul ins(%x, %keys : !t, !wide) outs(%zeros : !t) -> !t
  %shares = linalg.softmax dimension(1) ins(%scores : !t) outs(%zeros : !t) -> !t
  %y = linalg.matmul ins(%shares, %keys : !t, !wide) outs(%zeros : !t) -> !t
  %row = tensor.extract_slice %x[0, 0] [1, 8] [1, 1] : !t to tensor<1x8xf32>
  %new = tensor.scatter %row into %old[%at] scatter_dims([0]) unique
    : (tensor<1x8xf32>, !t, tensor<1x1xi32>) -> !t
  return %y, %new : !t, !t
}}
"""


def expected(activation=np.tanh):
    hidden = activation(X @ WEIGHTS)
    keys = np.concatenate([hidden, np.sin(hidden @ WEIGHTS)])
    shares = np.exp(X @ keys)
    return shares / shares.sum(1, keepdims=True) @ keys


def written(text):
    Path("model.mlir").write_text(text)
    return "model.mlir"


@cache
def compiled(target):
    """The artifact, and the text after each pass."""
    texts = {}
    hooks = {name: lambda module, name=name: texts.update({name: str(module)}) for name in PASSES}
    artifact = pipeline.compile(written(MODEL), target=target, tuning=False, hooks=hooks)
    return artifact, texts | {"linalg": str(pipeline.lower("model.mlir", "linalg"))}


def edited(name, old, new):
    text, count = re.subn(old, new, compiled("portable")[1][name], count=1)
    assert count, old
    return written(text)


def result(artifact):
    with pipeline.load(artifact, cache=False) as model:
        return model(X, np.array([[2]], np.int32))


def kernels(artifact):
    (entry,) = artifact.manifest.entry_points
    launches = [(dispatch.kernel, dispatch.grid, dispatch.bindings) for dispatch in entry.dispatches]
    return artifact.shaders, launches, [bytes(artifact.data[buffer]) for buffer in artifact.data]


@pytest.mark.parametrize("name", [*PASSES, "linalg"])
def test_the_text_after_a_pass_compiles_to_the_same_kernels(name):
    artifact, texts = compiled("amd")
    # From the back end on, the text knows its target.
    again = pipeline.compile(written(texts[name]), target="auto" if name in BACK_END else "amd", tuning=False)
    assert kernels(again) == kernels(artifact) and again.manifest.target == "amd"


def test_a_product_of_a_tensor_with_itself_resumes():
    gram = """
    func.func @main(%x: tensor<4x8xf32>) -> tensor<4x4xf32> {
      %zeros = arith.constant dense<0.0> : tensor<4x4xf32>
      %empty = tensor.empty() : tensor<8x4xf32>
      %t = linalg.transpose ins(%x : tensor<4x8xf32>) outs(%empty : tensor<8x4xf32>) permutation = [1, 0]
      %y = linalg.matmul ins(%x, %t : tensor<4x8xf32>, tensor<8x4xf32>) outs(%zeros : tensor<4x4xf32>)
        -> tensor<4x4xf32>
      return %y : tensor<4x4xf32>
    }"""
    texts = []
    artifact = pipeline.compile(written(gram), target="amd", hooks={"fuse": lambda x: texts.append(str(x))})
    assert re.search(r"ins\((%\w+), \1 :", texts[0])
    assert kernels(pipeline.compile(written(texts[0]))) == kernels(artifact)


def test_opt_runs_the_same_passes_as_compile():
    texts = compiled("amd")[1]
    flags = [f"--{name}" for name in BACK_END[:-1]]
    assert command("opt", written(texts["lower-quant"]), "--target", "amd", *flags).succeeded().strip() == (
        texts["merge-steps"].strip()
    )


@pytest.mark.parametrize("name", ["normalize", "split-reductions", "fuse", "select-kernels", "plan-memory"])
def test_an_edited_op_is_computed(name, driver):
    artifact = pipeline.compile(edited(name, "math.tanh", "math.cos"))
    np.testing.assert_allclose(result(artifact), expected(np.cos), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        # An op that is not in normal form.
        ("pack-constants", r"return (%\w+)", r"%same = math.copysign \1, \1 : tensor<4x8xf32>\nreturn %same"),
        ("select-kernels", r'"vector [^"]*"', '"registers workgroup=4 rows=2 columns=4 depth=4"'),
        ("assign-layouts", r'layout = "\[d0, d1/4[^"]*"', 'layout = "[d2, d0, d1]"'),
    ],
)  # fmt: skip
def test_an_edited_decision_changes_the_kernels_and_not_the_result(name, old, new, driver):
    artifact = pipeline.compile(edited(name, old, new))
    assert artifact.shaders != compiled("portable")[0].shaders
    np.testing.assert_allclose(result(artifact), expected(), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("form-contractions", "arith.mulf", "arith.subf", "a contraction must sum its operands' products"),
        ("fuse", r"dense<0.0+e\+00> : tensor<1x4x8xf32>", "dense<1.0> : tensor<1x4x8xf32>", "from zero"),
        ("form-attention", "math.exp", "math.exp2", "around a softmax"),
        ("fuse", r"return (%\w+)", r"%neg = arith.negf \1 : tensor<4x8xf32>\nreturn %neg", "before fuse"),
        ("fuse", r"return %\w+", "return %arg0", "is written by a dispatch"),
        ("select-kernels", r'"vector [^"]*"', '"vector workgroup=4096"', "The nearest that is"),
        ("select-kernels", r'config = "update[^"]*"', 'config = "vector"', "Its kernel is"),
        ("plan-memory", r'(call [^\n]*placement = "arena\d\+)\d+"', r'\g<1>0"', "overlaps the tensor at"),
        ("plan-memory", r"\(32 \+ d0", "(16 + d0", "it shares its memory"),
        ("generate-spirv", "math.tanh", "math.cos", "has changed since its shader was generated"),
        ("form-attention", r"arith.subf (%\w+), (%\w+)", r"arith.subf \2, \1", "around a softmax"),
        ("fuse", r"dense<0.0+e\+00> : tensor<1x4xf32>", "dense<1.0> : tensor<1x4xf32>", "around a softmax"),
        ("fuse", r"(?s)(@dispatch_0\([^\n]*\{\n.*?return) %\w+", r"\1 %arg0", "returns no argument"),
        ("plan-memory", 'after = "plan-memory"', 'after = "fuse"', "says that it has not run"),
        ("fuse", 'after = "fuse"', 'after = "fusion"', "no phase or pass named 'fusion'"),
        ("form-contractions", 'pipeline.after = "form-contractions", ', "", "has no pipeline.after"),
    ],
)  # fmt: skip
def test_an_edit_that_would_be_ignored_is_refused(name, old, new, message):
    with pytest.raises(pipeline.PipelineError, match=message):
        pipeline.compile(edited(name, old, new))


@pytest.mark.parametrize(
    ("last", "old", "new", "message"),
    [
        ("skip-padding", r"constant 0.0+e\+00 : f32", "constant 1.0 : f32", "extents no longer follow"),
        ("skip-padding", r'reduced_extent = "\[s0', 'reduced_extent = "[s0 // 2', "extents no longer follow"),
        ("fuse", r"dense<0.0+e\+00> : tensor<2xf32>", "dense<[1.0, 2.0]> : tensor<2xf32>", "must be a splat"),
    ],
)
def test_so_is_an_edit_to_a_sum_along_a_range(last, old, new, message):
    source = written("""
    func.func @main(%x: tensor<2x?xf32>) -> tensor<2xf32> {
      %zeros = arith.constant dense<0.0> : tensor<2xf32>
      %y = linalg.reduce { arith.addf } ins(%x : tensor<2x?xf32>)
        outs(%zeros : tensor<2xf32>) dimensions = [1]
      return %y : tensor<2xf32>
    }""")
    text = str(pipeline.lower(source, last, target="portable", shapes={"x": [2, (1, 64)]}))
    pipeline.compile(written(text))
    with pytest.raises(pipeline.CompileError, match=message):
        pipeline.compile(written(re.sub(old, new, text)))


def test_options_for_passes_that_the_ir_is_past_get_a_warning():
    seen, source = [], written(compiled("amd")[1]["fuse"])
    with pytest.warns(UserWarning, match="no effect: the hook on linalg, disabling form-attention$"):
        pipeline.compile(source, disable=["form-attention"], hooks={"linalg": print, "fuse": seen.append})
    assert len(seen) == 1


def test_a_hook_is_held_to_the_same():
    def hook(module):
        body = next(op for op in module.body.operations if "dispatch" in op.name.value).regions[0].blocks[0]
        next(op for op in body.operations if op.name == "linalg.generic").attributes["pipeline.rolle"] = (
            module.operation.attributes["pipeline.after"]
        )

    with pytest.raises(pipeline.CompileError, match=r"Did you mean pipeline\.role"):
        pipeline.compile(written(MODEL), target="portable", hooks={"fuse": hook})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compile", "--target", "mali"], "already compiled in part for amd"),
        (["compile", "--precision", "f16"], "at the precision f32, not f16"),
        (["compile", "--emit", "normalize"], "already past normalize"),
        (["compile", "--explain"], "already past them"),
        (["compile", "--emit", "fold-qdq"], "inside `optimize`"),
        (["compile", "--disable", "plan-memory"], "later passes need plan-memory"),
        (["opt", "--fold-constants"], "already past it, at fuse"),
        (["opt", "--target", "mali", "--share-scales"], "already compiled in part for amd"),
    ],
)
def test_flags_that_contradict_the_ir_are_refused(arguments, message):
    name, *flags = arguments
    command(name, written(compiled("amd")[1]["fuse"]), *flags).refused(message)


@pytest.mark.models
@pytest.mark.parametrize(
    "name", [backend_pass.name for backend_pass in BACKEND_PASSES if backend_pass.is_optional]
)
def test_an_optional_pass_may_be_left_out(name, driver):
    command("compile", written(MODEL), "--disable", name).succeeded()
    np.testing.assert_allclose(result(pipeline.Artifact.read("model.vkm")), expected(), atol=1e-4)


def test_each_pass_has_a_lit_file_and_a_row_in_the_manual():
    manual = (ROOT / "docs/back-end.md").read_text()
    for backend_pass in BACKEND_PASSES:
        (file,) = ROOT.glob(f"lit_tests/*/{backend_pass.name.replace('-', '_')}.mlir")
        assert f"--{backend_pass.name}" in file.read_text()
        name = f"`{backend_pass.name}`{' (optional)' * backend_pass.is_optional}"
        assert (
            f"| {name} | {backend_pass.summary} | {backend_pass.needs}. | {backend_pass.leaves}. |" in manual
        )


def test_the_pass_that_the_manual_adds(monkeypatch, driver):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/back-end.md").read_text(), re.DOTALL)
    exec(textwrap.dedent(code), names := {})
    position = BACK_END.index("fold-constants") + 1
    table = (*BACKEND_PASSES[:position], names["expand_abs"], *BACKEND_PASSES[position:])
    for module in ("pipeline_kernels", "pipeline_kernels._pipeline"):
        monkeypatch.setattr(f"{module}.BACKEND_PASSES", table)
    source = written("""
    func.func @main(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
      %y = math.absf %x : tensor<4x8xf32>
      return %y : tensor<4x8xf32>
    }""")
    module = pipeline.lower(source, "expand-abs")
    assert "math.copysign" in str(module) and "math.absf" not in str(module)
    np.testing.assert_array_equal(pipeline.load(pipeline.compile(module))(X), np.abs(X))
