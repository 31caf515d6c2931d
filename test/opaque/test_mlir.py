"""Opaque ops in MLIR files, and what holds for the ops of every front end."""

import numpy as np
import pytest
from torch_mlir import ir

import pipeline
from dialect_passes import DEFAULT_PASSES, Declined, Quantization, dequantize, elementwise, quantize
from opaque.plugins import apply, flip, lowering, matrix
from support.command import command
from support.ranges import poison

T, DYNAMIC = "tensor<3x4xf32>", "tensor<?x4xf32>"
FLIP = lowering("npu.flip")


@pytest.fixture
def save(tmp_path):
    def write(body, type_=T, result=None):
        text = f"func.func @main(%x: TYPE) -> {result or type_} {{\n{body}\nreturn %y : {result or type_}\n}}"
        (path := tmp_path / "model.mlir").write_text(text.replace("TYPE", type_))
        return path

    return write


def call(name, result="%y", operand="%x"):
    return f'{result} = "{name}"({operand}) : (TYPE) -> TYPE\n'


def test_a_lowered_op_runs_on_the_device_and_the_reference_and_verifies(save):
    path, x = save(call("npu.flip", "%a") + "%y = arith.mulf %a, %x : TYPE"), matrix(3)
    with pipeline.load(pipeline.compile(path, passes=FLIP)) as model:
        np.testing.assert_array_equal(model(x), x[::-1] * x)
    np.testing.assert_array_equal(pipeline.load(path, "reference", passes=FLIP)(x), x[::-1] * x)
    assert pipeline.verify(path, passes=FLIP).passed


def test_run_takes_a_plugin(save, tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(
        "from opaque.plugins import lowering\nP = lowering('npu.flip')[-1]"
    )
    np.savez(inputs := tmp_path / "in.npz", matrix(3))
    flags = "--load-pass-plugin", plugin, "--enable", "mine", "--inputs", inputs, "--json"
    (output,) = command("run", save(call("npu.flip")), "--device", "reference", *flags).json()["outputs"]
    np.testing.assert_array_equal(output["values"], matrix(3)[::-1])


def test_one_error_names_every_op_with_its_place_and_hints_at_plugins(save):
    path = save(call("npu.a", "%a") + call("npu.b", "%y", "%a"))
    message = (
        r'mlir:2:6: npu.a is not supported\n.*mlir:3:6: npu.b is not supported\nA plugin .*"npu.a", "npu.b"'
    )
    with pytest.raises(pipeline.CompileError, match=message):
        pipeline.compile(path, target="portable")
    with pytest.raises(pipeline.CompileError, match=message):
        pipeline.load(path, "reference")


def test_an_op_that_a_plugin_or_a_hook_leaves_is_refused_at_the_end(save):
    path = save(call("npu.flip"))
    declining = lowering("npu.flip", match=lambda op: Declined("no"))
    for options in ({"passes": declining}, {"hooks": {"optimized": id}}):
        with pytest.raises(
            pipeline.CompileError, match=r"mlir:2:6: npu.flip is not supported, and no plugin"
        ):
            pipeline.compile(path, target="portable", **options)
    with pytest.raises(pipeline.CompileError, match=r"npu.flip is not supported, and no plugin"):
        pipeline.load(path, "reference", passes=declining)
    assert pipeline.compile(path, target="portable", hooks={"optimized": FLIP[-1].run}).shaders


def test_a_misspelt_root_is_named(save):
    with pytest.raises(pipeline.CompileError, match=r'names "npu.flpi". Did it mean "npu.flip"'):
        pipeline.compile(save(call("npu.flip")), target="portable", passes=lowering("npu.flpi"))
    with pytest.raises(pipeline.UsageError, match=r"'linlag.matmul', which is no known op"):
        pipeline.lower(save(call("npu.flip")), "optimized", passes=lowering("linlag.matmul"))


def test_a_lowering_sees_a_range_as_a_dynamic_size(save):
    path = save(call("npu.flip", "%a") + "%y = arith.mulf %a, %x : TYPE", DYNAMIC)
    with pipeline.load(pipeline.compile(path, shapes={"x": [(1, 9), 4]}, passes=FLIP)) as model:
        for x in map(matrix, (9, 4)):
            np.testing.assert_array_equal(poison(model)(x), x[::-1] * x)
    for phase in ("imported", "dispatches"):
        with pytest.raises(
            pipeline.CompileError, match=r"mlir:2:6: npu.flip.*(range of sizes|is not supported)"
        ):
            pipeline.lower(path, phase, target="portable", shapes={"x": [(1, 9), 4]})


def test_fixed_sizes_pass_through_a_chain_of_lowerings(save):
    seen = []
    passes = lowering(
        "npu.flip", rewrite=lambda op: seen.append(str(op.operands[0].type)) or [flip(op.operands[0])]
    )
    path = save(call("npu.flip", "%a") + call("npu.flip", "%y", "%a"), DYNAMIC)
    assert "?" not in str(pipeline.lower(path, "linalg", shapes={"x": [3, 4]}, passes=passes))
    assert seen == [T, T]
    assert f"({T}) -> {DYNAMIC}" in str(pipeline.lower(path, "linalg", shapes={"x": [3, 4]}))


def test_an_op_with_two_results_in_a_loop(save):
    path = save("""
        %zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %three = arith.constant 3 : index
        %y = scf.for %i = %zero to %three step %one iter_args(%state = %x) -> TYPE {
          %a, %b = "npu.pair"(%state) : (TYPE) -> (TYPE, TYPE)
          "npu.trace"(%a) : (TYPE) -> ()
          %next = arith.mulf %a, %b : TYPE
          scf.yield %next : TYPE
        }""")

    def rewrite(op):
        return [flip(op.operands[0]), apply("arith.negf", op.operands[0])] if len(op.results) else []

    x = expected = matrix(3)
    for _ in range(3):
        expected = expected[::-1] * -expected
    with pipeline.load(
        pipeline.compile(path, passes=lowering("npu.pair", "npu.trace", rewrite=rewrite))
    ) as model:
        np.testing.assert_array_equal(model(x), expected)
    with pytest.raises(pipeline.CompileError, match=r"npu.trace is not supported"):
        pipeline.compile(path, target="portable", passes=lowering("npu.pair", rewrite=rewrite))


def test_a_lowering_may_call_the_function_that_its_op_names(save):
    path = save(
        '%t = "npu.token"() : () -> !npu.token\n'
        '%y = "npu.run"(%x, %t) {body = @f} : (TYPE, !npu.token) -> TYPE'
    )
    with path.open("a") as file:
        file.write(f"func.func private @f(%x: {T}) -> {T} {{ %y = arith.negf %x : {T}\nreturn %y : {T} }}")
    assert "!npu.token" in str(pipeline.lower(path, "linalg"))

    def rewrite(op):
        callee = {"callee": op.attributes["body"]}
        return {
            op: ir.Operation.create("func.call", [op.result.type], [op.operands[0]], callee).result,
            op.operands[1].owner: None,
        }

    model = pipeline.load(
        path,
        "reference",
        passes=lowering("npu.run", "npu.token", rewrite=rewrite, match=lambda op: bool(op.operands)),
    )
    np.testing.assert_array_equal(model(matrix(3)), -matrix(3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('"npu.config"() : () -> ()  func.func @f() { return }', "npu.config is not supported"),
        ('func.func @f() { "npu.return"() : () -> () }', "must end in func.return"),
        ('func.func @f() { "pending.keep"() : () -> ()  return }', "the importer's own"),
        (
            'func.func @f() { "npu.f"() <{k = dense<(1.,2.)> : tensor<2xcomplex<f32>>}> : () -> ()  return }',
            "npu.f has a dense attribute of complex numbers",
        ),
    ],
)
def test_an_op_that_no_plugin_could_take_is_refused(text, message, tmp_path):
    (path := tmp_path / "model.mlir").write_text(text)
    with pytest.raises(pipeline.PipelineError, match=message):
        pipeline.lower(path, "imported")


def _empty(type_):
    return ir.Operation.create("tensor.empty", [ir.Type.parse(type_)]).result


BAD_LOWERINGS = {
    "another type": (lambda op: [_empty("tensor<4xf32>")], f"gives a tensor<4xf32> where npu.flip has a {T}"),
    "invalid": (
        lambda op: [apply("arith.addf", op.operands[0])],
        "lowers npu.flip to invalid IR: 'arith.addf'",
    ),
    "circular": (lambda op: [apply("arith.negf", op.result)], "reads a result of the npu.flip"),
    "another opaque op": (lambda op: [apply("npu.other", op.operands[0])], "npu.other is not supported"),
    "another dialect": (
        lambda op: ir.Operation.create("builtin.unrealized_conversion_cast", [op.result.type]).results,
        "a plugin built what cannot compile:\n.*mlir:2:6: builtin.* is not supported",
    ),
    "a failure in the kit": (
        lambda op: [elementwise(op.operands, "f32", lambda x: None)],
        r"failed on npu.flip at .*test/opaque/\w+.py:\d+: TypeError",
    ),
    "an erased root": (
        lambda op: [op.result.replace_all_uses_with(apply("arith.negf", op.operands[0])), op.erase()],
        "mlir:2:6: the rewrite of lower erased its op",
    ),
    "an exception": (
        lambda op: op.attributes["missing"],
        "mlir:2:6: the pattern lower failed on npu.flip.*KeyError",
    ),
}


@pytest.mark.parametrize("fault", BAD_LOWERINGS)
def test_a_bad_lowering_is_a_named_error(fault, save):
    rewrite, message = BAD_LOWERINGS[fault]
    with pytest.raises(pipeline.CompileError, match=message):
        pipeline.compile(
            save(call("npu.flip")), target="portable", passes=lowering("npu.flip", rewrite=rewrite)
        )


def test_a_lowering_may_use_any_dialect_that_a_file_may(save):
    passes, x = lowering("npu.flip", rewrite=lambda op: [apply("tosa.abs", op.operands[0])]), matrix(3)
    module = pipeline.lower(save(call("npu.flip")), "linalg", passes=passes)
    np.testing.assert_array_equal(pipeline.load(module, "reference")(x), abs(x))


def test_a_lowering_along_a_range_may_use_odd_widths(save):
    q = Quantization.make("i3", 0.25)
    passes = lowering("npu.round", rewrite=lambda op: [dequantize(quantize(op.operands[0], q), q)])
    path, x = save(call("npu.round"), DYNAMIC), matrix(3)
    model = pipeline.load(
        pipeline.lower(path, "imported", passes=passes, shapes={"x": [(1, 4), 4]}), "reference"
    )
    np.testing.assert_array_equal(model(x), np.clip(np.rint(x * 4), -4, 3) / 4)


def test_numpys_false_is_no_match(save):
    passes = lowering("npu.flip", match=lambda op: np.zeros(2).any())
    assert "npu.flip" in str(pipeline.lower(save(call("npu.flip")), "optimized", passes=passes))


TORCH = "!torch.vtensor<[3,4],f32>"
OTHER_DIALECTS = {
    "custom_call.flip": ("%y = stablehlo.custom_call @flip(%x) : (TYPE) -> TYPE", T, []),
    "acme.flip": (
        '%y = tosa.custom %x {domain_name = "acme", operator_name = "flip", implementation_attrs = ""} '
        ": (TYPE) -> TYPE",
        T,
        [],
    ),
    "mylib.flip": ('%y = torch.operator "torch.mylib.flip"(%x) : (TYPE) -> TYPE', TORCH, []),
    "stablehlo.tanh": ("%y = stablehlo.tanh %x : TYPE", T, ["tanh"]),
    "tosa.tanh": ("%y = tosa.tanh %x : (TYPE) -> TYPE", T, ["tosa.tanh"]),
    "aten.tanh": ("%y = torch.aten.tanh %x : TYPE -> TYPE", TORCH, ["torch.ops.aten.tanh.default"]),
}


@pytest.mark.parametrize("name", OTHER_DIALECTS)
def test_the_ops_of_other_dialects_reach_a_plugin(name, save):
    body, type_, keep = OTHER_DIALECTS[name]
    path, passes, x = save(body, type_), lowering(name), matrix(3)
    module = pipeline.lower(path, "imported", keep=keep, passes=passes if keep else DEFAULT_PASSES)
    assert name in str(module)
    np.testing.assert_array_equal(pipeline.load(module, "reference", passes=passes)(x), x[::-1])


def test_a_custom_op_of_the_torch_dialect_is_not_dropped(save):
    path = save(
        '%a = torch.operator "torch.mylib.log"(%x) : (TYPE) -> TYPE\n%y = torch.aten.neg %x : TYPE -> TYPE',
        TORCH,
    )
    assert "pipeline.effects" in str(pipeline.lower(path, "linalg"))
    with pytest.raises(pipeline.CompileError, match=r"mylib.log is not supported"):
        pipeline.compile(path, target="portable")


@pytest.mark.parametrize("name", ["stablehlo.tanh", "tosa.tanh", "aten.tanh"])
def test_an_op_of_any_dialect_can_be_kept_along_a_range(name, save):
    body, type_, _ = OTHER_DIALECTS[name]
    path = save(body, type_.replace("3x", "?x").replace("[3", "[?"))
    module = pipeline.lower(path, "optimized", keep=["TANH"], shapes={"x": [(1, 9), 4]})
    assert str(module).count("call @TANH") == 1
    np.testing.assert_allclose(pipeline.load(module, "reference")(matrix(5)), np.tanh(matrix(5)), rtol=1e-5)


def test_a_composite_is_kept_or_given_to_a_plugin_by_its_own_name(tmp_path):
    (path := tmp_path / "model.mlir").write_text(f"""
        func.func @main(%x: {T}) -> {T} {{
          %y = stablehlo.composite "acme.act" %x
            {{composite_attributes = {{mode = 2}}, decomposition = @body}}
            : ({T}) -> {T}
          return %y : {T}
        }}
        func.func private @body(%x: {T}) -> {T} {{
          %y = stablehlo.tanh %x : {T}
          return %y : {T}
        }}""")
    assert "call @acme.act" in str(pipeline.lower(path, "linalg", keep=["acme.act"]))
    module = pipeline.lower(path, "imported", keep=["acme.act"], passes=lowering("acme.act"))
    assert '"acme.act"(%arg0) {mode = 2 : i64}' in str(module)
