"""MLIR as people save it, and as callers hold it."""

import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch_mlir import fx, ir

import pipeline
import zoo
from frontends.harness import Function, assert_close, floats, imported, op_counts
from support.command import command
from support.marks import repeats

ROUNDING = """\
!q = tensor<4x!quant.uniform<i8:f32, 0.5>>
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %q = quant.qcast %x : tensor<4xf32> to !q
  %y = quant.dcast %q : !q to tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
X, ROUNDED = np.float32([0.25, 0.75, 1.25, 100]), [0, 1, 1, 63.5]


@pytest.fixture
def save(tmp_path):
    def write(content, name="model.mlir"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def run(source, *inputs, **options):
    return pipeline.load(imported(source, **options), "reference")(*inputs)


def bytecode(text):
    stream = io.BytesIO()
    ir.Module.parse(text, ir.Context()).operation.write_bytecode(stream)
    return stream.getvalue()


SPELLINGS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "generic form": lambda text: ir.Module.parse(text, ir.Context()).operation.get_asm(
        print_generic_op_form=True
    ),
    "another name": lambda text: text.replace("@main", "@forward"),
    "bytecode": bytecode,
    "private functions": lambda text: (
        text.replace("@main", "private @inner")
        + """func.func private @middle(%x: tensor<4xf32>) -> tensor<4xf32> {
           %y = call @inner(%x) : (tensor<4xf32>) -> tensor<4xf32>
           return %y : tensor<4xf32>
         }
         func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
           %y = call @middle(%x) : (tensor<4xf32>) -> tensor<4xf32>
           %z = call @inner(%y) : (tensor<4xf32>) -> tensor<4xf32>
           return %z : tensor<4xf32>
         }"""
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("name", ["model.mlir", "MODEL.MlirBC"])
def test_every_spelling_keeps_the_rounding(spelling, name, save):
    assert run(save(SPELLINGS[spelling](ROUNDING), name), X).tolist() == ROUNDED


def test_an_input_has_the_name_that_the_text_gives_it(save):
    assert pipeline.load(save("\ufeff" + ROUNDING), "reference")(x=X).tolist() == ROUNDED


def test_the_callers_module_and_context_are_unchanged():
    context = ir.Context()
    module = ir.Module.parse(SPELLINGS["private functions"](ROUNDING), context)
    text = str(module)
    result = imported(module)
    assert (str(module), context.allow_unregistered_dialects) == (text, False)
    assert result.context is context
    assert op_counts(result)["quant.qcast"] == 2


def test_a_dict_of_files_keeps_their_kept_ops_apart(save):
    models = {"rows": Function(lambda x: x.softmax(0)), "columns": Function(lambda x: x.softmax(1))}
    x = floats(2, 3)
    paths = {
        name: save(str(fx.export_and_import(model, x, output_type="raw")), f"{name}.mlir")
        for name, model in models.items()
    }
    module = imported(paths, keep=["softmax"])
    assert op_counts(module)["func.call"] == 2
    for name, model in models.items():
        assert_close(pipeline.load(module, "reference")[name](x), model(x))


def test_torch_is_not_imported(save):
    script = (
        "import sys, pipeline; pipeline.lower(sys.argv[1], 'imported'); assert 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", script, save(zoo.build("mlp_int8").torch_mlir_output("torch"))], check=True
    )


@pytest.mark.parametrize(
    ("element", "cast"),
    [
        ("ui8", "%b = tensor.bitcast %a : !t to tensor<2xi8>  %q = quant.scast %b : tensor<2xi8> to !q"),
        ("!quant.uniform<u8:f32, 0.5:1>", "%q = tensor.cast %a : !t to !q"),
    ],
)
def test_unsigned_and_quantized_types_cross_the_boundary_as_their_codes(element, cast, save):
    text = f"""!t = tensor<2x{element}>  !q = tensor<2x!quant.uniform<u8:f32, 0.5:1>>
      func.func @main(%a: !t) -> (tensor<2xf32>, !t) {{
        {cast}
        %y = quant.dcast %q : !q to tensor<2xf32>
        return %y, %a : tensor<2xf32>, !t
      }}"""
    values, codes = run(save(text), np.uint8([0, 201]))
    assert (values.tolist(), codes.tolist(), codes.dtype) == ([-0.5, 100], [0, 201], np.uint8)


def test_globals_become_constants_and_state(save):
    text = """
      ml_program.global private mutable @unused_seed(dense<0> : tensor<i64>) : tensor<i64>
      ml_program.global private @step(dense<[1, 2]> : tensor<2xi32>) : tensor<2xi32>
      ml_program.global private mutable @total(dense<10> : tensor<2xi32>) : tensor<2xi32>
      func.func @main() -> tensor<2xi32> {
        %step = ml_program.global_load_const @step : tensor<2xi32>
        %old = ml_program.global_load @total : tensor<2xi32>
        %new = arith.addi %old, %step : tensor<2xi32>
        ml_program.global_store @total = %new : tensor<2xi32>
        return %old : tensor<2xi32>
      }"""
    model = pipeline.load(save(text), "reference")
    assert [model().tolist() for _ in range(3)] == [[10, 10], [11, 12], [12, 14]]


def test_dynamic_quant_ops_take_the_given_shapes(save):
    path = save(ROUNDING.replace("4x", "?x"))
    with pytest.raises(pipeline.UsageError, match=r"x \[\?\]\n.*--shape x=1"):
        pipeline.compile(path, target="portable")
    with pytest.raises(pipeline.UsageError, match="--shape x=1"):
        pipeline.load(path, "reference")
    model = pipeline.load(imported(path, shapes=[{"x": (4,)}, {"x": (2,)}]), "reference")
    assert (model(X).tolist(), model(X[:2]).tolist()) == (ROUNDED, ROUNDED[:2])


@pytest.mark.parametrize("phase", ["imported", "optimized", "linalg"])
def test_dynamic_dimensions_stay_until_kernels_need_them(phase, save):
    module = pipeline.lower(save(ROUNDING.replace("4x", "?x")), phase)
    assert "-> tensor<?xf32>" in str(module)
    assert run(module, X, shapes={"x": (4,)}).tolist() == ROUNDED


@pytest.mark.parametrize("dialect", ["torch", "linalg-on-tensors"])
def test_torch_mlir_dynamic_shapes_fold_away(dialect, save):
    def function(x, weight):
        y = (x @ weight).softmax(-1).cumsum(0)
        return torch.cat([y, y[1:]]).reshape(-1, 2, 2).transpose(1, 2) * x.shape[0]

    model = Function(function, floats(3, 4))
    text = str(
        fx.export_and_import(
            model, floats(6, 3), output_type=dialect, dynamic_shapes=(({0: torch.export.Dim.AUTO},),)
        )
    )
    assert "?" in text
    assert_close(run(save(text), floats(5, 3), shapes=[{"arg0": (5, 3)}]), model(floats(5, 3)))


def test_torch_mlir_scatter_and_sort(save):
    model = Function(lambda x, i, v: (x.index_copy(1, i, v), x.index_add(1, i // 4, v), x.sort(0)))
    inputs = floats(3, 6, 2), torch.tensor([5, 0, 2]), floats(3, 3, 2)
    text = str(fx.export_and_import(model, *inputs, output_type="linalg-on-tensors"))
    assert "tm_tensor.scatter" in text
    assert_close(run(save(text), *inputs), model(*inputs))


@pytest.mark.parametrize(
    ("dialect", "heads", "options"),
    [
        ("raw", 2, {"is_causal": True, "enable_gqa": True, "scale": 0.3}),
        ("raw", 4, {"attn_mask": torch.arange(15).reshape(3, 5) % 4 > torch.arange(3)[:, None] * 2}),
        ("linalg-on-tensors", 4, {"is_causal": True, "scale": 0.3}),
        ("linalg-on-tensors", 4, {"attn_mask": floats(1, 4, 3, 5)}),
    ],
)
def test_attention_that_is_still_one_op(dialect, heads, options, save, driver):
    model = Function(lambda *inputs: torch.nn.functional.scaled_dot_product_attention(*inputs, **options))
    inputs = floats(1, 4, 3, 8), floats(1, heads, 5, 8), floats(1, heads, 5, 8, seed=1)
    text = str(fx.export_and_import(model, *inputs, output_type=dialect, decomposition_table={}))
    assert "attention" in text
    artifact = pipeline.compile(save(text), target=driver.target)
    assert "attention" in [kernel.kind for kernel in artifact.manifest.kernels]
    assert_close(pipeline.load(artifact)(*inputs), model(*inputs))


def test_torch_mlir_linalg_that_crops_or_has_no_elements(save, driver):
    model = Function(lambda x: (torch.nn.functional.pad(x, [1, -1, -2, 3], value=1), x.narrow(1, 0, 0)))
    path = save(str(fx.export_and_import(model, floats(4, 4), output_type="linalg-on-tensors")))
    for loaded in (pipeline.load(path, "reference"), pipeline.load(pipeline.compile(path))):
        assert_close(loaded(floats(4, 4)), model(floats(4, 4)))


def test_binary_metadata_is_left_unread(save):
    metadata = r'{tfl.description = "\E9", tfl.metadata = {CONVERSION = "\10\00\FF", all = ["\80", "\81"]}}'
    text = ROUNDING.replace("func.func", f"module attributes {metadata} {{ func.func") + "}"
    text = text.replace("%x: tensor<4xf32>", r'%x: tensor<4xf32> {tf.index_path = ["\FE"]}')
    for path in (save(text), save(bytecode(text), "model.mlirbc")):
        assert run(path, X).tolist() == ROUNDED
        command("compile", path, "--target", "portable", "-o", path.with_suffix(".vkm")).succeeded()
        assert "tfl.metadata" in command("opt", path, "--optimize").succeeded()


def test_one_error_names_the_unsupported_ops_of_every_dialect(save):
    text = """!t = tensor<2xi32>  !v = !torch.vtensor<[2],f32>  !c = tensor<complex<f32>>
      func.func @main(%x: !t, %v: !v, %side: index, %row: tensor<1x2x1xi32>)
          -> (!t, !t, !v, !v, tensor<1x2x1xi32>, !c) {
        %half = torch.constant.float 0.5
        %none = torch.constant.none
        %a = "stablehlo.collective_broadcast"(%x) {replica_groups = dense<0> : tensor<1x1xi64>} : (!t) -> !t
        %b = math.cttz %x : !t
        %loop = scf.index_switch %side -> !t
        case 3 { scf.yield %x : !t }
        default {
          %twice = arith.addi %b, %b : !t
          scf.yield %twice : !t
        }
        %c = torch.operator "torch.aten.digamma"(%v) : (!v) -> !v
        %d = torch.aten.bernoulli.p %c, %half, %none : !v, !torch.float, !torch.none -> !v
        %e = tosa.custom %row {operator_name = "sort", domain_name = "npu", implementation_attrs = ""}
            : (tensor<1x2x1xi32>) -> tensor<1x2x1xi32>
        %f = arith.constant dense<(1.0, 2.0)> : !c
        return %a, %loop, %c, %d, %e, %f : !t, !t, !v, !v, tensor<1x2x1xi32>, !c
      }"""
    with pytest.raises(pipeline.CompileError) as error:
        imported(save(text))
    names = "collective_broadcast math.cttz scf.index_switch aten.digamma aten.bernoulli.p"
    names += " npu.sort complex<f32>"
    assert [name for name in names.split() if name not in str(error.value)] == []


ELIDED = """func.func @main() -> tensor<99xf32> {
  %w = arith.constant dense_resource<__elided__> : tensor<99xf32>
  return %w : tensor<99xf32>
}"""
BAD = {
    "empty": (b"", pipeline.ModelError, "model.mlir is empty"),
    "only a comment": ("// nothing\n", pipeline.ModelError, "model.mlir holds no public function"),
    "truncated": (ROUNDING[:130], pipeline.ModelError, "model.mlir:3:"),
    "truncated after a mark": ("\ufeff" + ROUNDING[:130], pipeline.ModelError, "model.mlir:3:"),
    "truncated bytecode": (bytecode(ROUNDING)[:90], pipeline.ModelError, "model.mlir"),
    "not text": (bytes(range(255, 0, -1)), pipeline.ModelError, "model.mlir"),
    "ill-typed": (ROUNDING.replace("return %y", "return %q"), pipeline.ModelError, "model.mlir:5:"),
    "unknown dialect": (
        ROUNDING.replace("quant.dcast", "vendor.dcast"),
        pipeline.ModelError,
        "model.mlir:4:.*vendor",
    ),
    "elided weights": (ELIDED, pipeline.ModelError, "model.mlir:2:.*elided"),
    "elided after a mark": ("\ufeff" + ELIDED, pipeline.ModelError, "model.mlir:2:.*elided"),
    "recursion": (
        "func.func @f() { call @f() : () -> ()  return }",
        pipeline.CompileError,
        "@f is recursive",
    ),
    "external function": (
        "func.func private @g()  func.func @f() { call @g() : () -> ()  return }",
        pipeline.CompileError,
        "a call of @g is not supported",
    ),
    "branches": ("func.func @f() { cf.br ^next  ^next: return }", pipeline.CompileError, "control flow"),
    "buffers": (
        "func.func @f(%m: memref<2xf32>) { return }",
        pipeline.CompileError,
        "memref<2xf32> is not supported",
    ),
    "a complex constant": (
        ELIDED.replace("99xf32", "complex<f32>").replace("dense_resource<__elided__>", "dense<(1.0, 2.0)>"),
        pipeline.CompileError,
        "model.mlir:2:.*complex<f32> is not supported",
    ),
    "two foreign ops": (
        """func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
             %a = stablehlo.custom_call @a(%x) : (tensor<2xf32>) -> tensor<2xf32>
             %b = stablehlo.custom_call @b(%a) : (tensor<2xf32>) -> tensor<2xf32>
             return %b : tensor<2xf32>
           }""",
        pipeline.CompileError,
        r'model.mlir:2:\d+: stablehlo.custom_call of "a" is not supported\n.*model.mlir:3:\d+: .* of "b"',
    ),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_file_gets_a_short_error(fault, save):
    content, kind, message = BAD[fault]
    with pytest.raises(kind, match=message) as error:
        pipeline.compile(save(content), target="portable")
    assert len(str(error.value)) < 500


@pytest.mark.parametrize(
    ("name", "message"), [("absent.mlir", "no such file"), ("model.bin", r"\.mlir.*\.pt2, \.onnx")]
)
def test_a_missing_file_or_an_unknown_extension(name, message, save):
    with pytest.raises(pipeline.ModelError, match=message):
        imported(save(ROUNDING, "model.bin").with_name(name))


@pytest.mark.parametrize("dialect", repeats(["torch", "linalg-on-tensors"], quick=["torch"]))
def test_torch_mlir_casts_on_a_dynamic_batch_are_rewritten(dialect, save):
    ops, parameters = torch.ops.quantized_decomposed, (0.1, 3, -128, 127, torch.int8)

    def function(codes, y):
        x = ops.dequantize_per_tensor(codes, *parameters)
        return ops.quantize_per_tensor(torch.cat([x.transpose(1, 2), y], 1), *parameters)

    def inputs(batch):
        return (floats(batch, 4, 3) * 50).to(torch.int8), floats(batch, 2, 4)

    model, batch = Function(function), {0: torch.export.Dim("batch")}
    text = str(fx.export_and_import(model, *inputs(6), output_type=dialect, dynamic_shapes=((batch, batch),)))
    module = pipeline.lower(save(text), "optimized")
    counts = op_counts(module)
    assert (counts["quant.dcast"], counts["quant.qcast"], "-> tensor<?x5x4xi8>" in str(module)) == (
        0,
        1,
        True,
    )
    shapes = {"arg0": (7, 4, 3), "arg1": (7, 2, 4)}
    assert_close(run(module, *inputs(7), shapes=shapes), model(*inputs(7)))
