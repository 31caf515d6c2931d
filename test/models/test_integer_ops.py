"""The zoo's int8 models through `integer-ops`: on IREE's CPU back end, and on our own."""

import re

import numpy as np
import pytest
from torch_mlir import ir

import pipeline
import zoo
from dialect_passes import DEFAULT_PASSES, IntegerOps
from onnx_import import zoo as onnx_zoo
from pipeline._reference import Reference
from pipeline_ir import build, signature
from pipeline_ir.casts import codes_in
from pipeline_ir.editing import clone_module
from pipeline_ir.quantization import is_quantized
from pipeline_ir.traversal import body_of, producer, returned_values, terminator, top_level_ops
from pipeline_ir.values import type_of
from support.cases import relative_error
from support.integer_ops import float_ops, float_products
from support.iree import compile_for_iree, run_on_iree
from support.marks import repeats

STATIC = [
    *("mlp_int8", "unet_int8", "unet_x86", "resnet18_int8"),
    *("unet_onnx_qdq", "unet_onnx_operators", "resnet18_onnx_qdq", "resnet18_onnx_operators"),
]
# These quantize only their linears, so each layer keeps attention's two products in floats.
DYNAMIC_LAYERS = {
    **dict.fromkeys(("tiny_8da8w", "tiny_8da4w", "tiny_pt2e_dynamic", "tiny_onnx_dynamic"), 2),
    **dict.fromkeys(("minilm_8da4w", "xenova_quantized"), 6),
}
CASES = [(name, False) for name in (*STATIC, *DYNAMIC_LAYERS)] + [(name, True) for name in STATIC]


def imported(name):
    if name in zoo.MODELS:
        return zoo.build(name), zoo.build(name).imported
    sample = onnx_zoo.build(name)
    return sample, pipeline.lower(sample.model, "imported", shapes=sample.shapes)


def quantizes(op):
    """A Q, or the arithmetic with which a model computes codes at run time."""
    if op.name != "linalg.generic":
        return op.name == "quant.qcast"
    last = producer(returned_values(op)[0])
    last = producer(last.operands[0]) if last and last.name == "arith.trunci" else last
    return (
        last is not None and last.name in ("arith.fptosi", "arith.fptoui") and type_of(op.results[0]) == "i8"
    )


def with_codes_as_results(module, *, apart):
    """With `apart`, each layer also reads its codes from an argument, so that no error is handed on."""
    module = clone_module(module)
    (function,) = (op.operation for op in module.body.operations)
    block, results = body_of(function), returned_values(function)
    with module.context, function.location:
        for op in filter(quantizes, top_level_ops(function)):
            uses = [(use.owner, use.operand_number) for use in op.result.uses]
            with ir.InsertionPoint.after(op):
                results.append(codes := codes_in(op.result))
                given = block.add_argument(codes.type, op.location) if apart else op.result
                if apart and is_quantized(op.result.type):
                    given = build.create("quant.scast", op.result.type, [given])
            for user, position in uses:
                user.operands[position] = given
        terminator(block).erase()
        ir.Operation.create("func.return", [], results, ip=ir.InsertionPoint(block))
        types = ir.FunctionType.get([x.type for x in block.arguments], [x.type for x in results])
        function.attributes["function_type"] = ir.TypeAttr.get(types)
        signature.set_argument_attributes(function, [{}] * len(types.inputs))
        signature.set_result_attributes(function, [{}] * len(types.results))
    return module


def in_integers(module, fixed_point, phase="linalg"):
    return pipeline.lower(module, phase, passes=[*DEFAULT_PASSES, IntegerOps(fixed_point)])


@pytest.mark.parametrize("case", repeats(CASES, quick=[]), ids=str)
def test_iree_runs_each_layer_to_within_one_code(case, tmp_path):
    name, fixed_point = case
    sample, module = imported(name)
    output, *codes = Reference(with_codes_as_results(module, apart=False)).run(sample.inputs)
    assert relative_error(output, sample.expected) <= sample.bound and codes
    lowered = in_integers(with_codes_as_results(module, apart=True), fixed_point)
    assert len(float_products(lowered)) == 2 * DYNAMIC_LAYERS.get(name, 0)
    compiled = compile_for_iree(lowered, tmp_path)
    last, *results = run_on_iree(compiled, "main", [*sample.inputs, *codes], 1 + len(codes))
    assert relative_error(last, output) <= 1e-4
    for result, expected in zip(results, codes, strict=True):
        # Unsigned codes arrive as signed ones, whose difference wraps.
        assert np.abs(np.subtract(result, expected).astype(np.int64)).max() <= 1
    assert sum((a != b).sum() for a, b in zip(results, codes, strict=True)) < sum(x.size for x in codes) / 20


@pytest.mark.models
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_whole_model_runs_on_our_integer_kernels(case, driver):
    name, fixed_point = case
    sample, module = imported(name)
    optimized = in_integers(module, fixed_point, "optimized")
    assert len(float_products(optimized)) == 2 * DYNAMIC_LAYERS.get(name, 0)
    if fixed_point and name != "unet_x86":  # Its quantizer leaves the last layer's result in floats.
        assert float_ops(optimized) == ["quant.dcast"]
    artifact = pipeline.compile(optimized, target=driver.target)
    with pipeline.load(artifact) as model:
        assert relative_error(model(*sample.inputs), sample.expected) <= sample.bound
    kinds = {kernel.kind for kernel in artifact.manifest.kernels if re.match("linear|conv", kernel.kind)}
    assert kinds and all(re.search(r"_w\da8$", kind) for kind in kinds), kinds
