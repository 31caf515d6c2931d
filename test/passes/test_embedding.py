"""Our passes in a caller's own pipeline, and a caller's patterns in ours."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

import dialect_passes as passes
from passes.graph import Graph, Node, params
from passes.random_graphs import Drawing
from pipeline_errors import CompileError
from pipeline_ir import build
from support.cases import CASES

Q = params(0.05, 3)


def parse(case):
    """In a context as the caller made it: multithreaded, and not entered."""
    return ir.Module.parseFile(str(CASES[case].path), ir.Context())


def match_double_negation(op):
    inner = op.operands[0].owner
    if isinstance(inner, ir.Block) or inner.name != "arith.negf":
        return passes.Declined("it negates only once")
    return inner.operands[0]


NEGATIONS = passes.PatternPass(
    "negations",
    [passes.Pattern("twice", ("arith.negf",), match_double_negation, lambda _, x: [x], "cancelled")],
)


def test_passes_run_between_upstream_s_in_the_caller_s_manager():
    module, remarks = parse("cat_slice_and_quantize"), []
    manager = PassManager("builtin.module", module.context)
    manager.add("cse")
    for pass_ in (passes.SplitQuantizedCat(), passes.HoistQuantize(), passes.FoldQdq(), passes.LowerQuant()):
        pass_.add_to(manager, remarks.append)
    manager.add("canonicalize")
    manager.run(module.operation)
    assert "-> tensor<4x64xi8>" in str(module) and "quant." not in str(module)
    assert list(dict.fromkeys(remark.pass_name for remark in remarks if remark.fired)) == [
        "split-quantized-cat",
        "hoist-quantize",
        "fold-qdq",
    ]


def test_the_whole_optimiser_is_a_pass_too():
    module = parse("dq_shape_ops_q")
    manager = PassManager("builtin.module", module.context)
    passes.Optimize().add_to(manager)
    manager.run(module.operation)
    assert "f32" not in str(module)


def test_a_pass_runs_on_one_function():
    module = parse("pad_zero_point")
    passes.FoldQdq().run(module.body.operations[0])
    assert "quant." not in str(module)


def test_a_caller_s_pattern_makes_work_for_ours(jit):
    with Graph() as g:
        x = g.dq(g.codes(5), Q)
        twice = build.apply("arith.negf", build.apply("arith.negf", x.value))
        g.finish(g.q(Node(twice, x.array), Q), Node(build.apply("arith.negf", x.value), np.negative(x.array)))
    steps = []
    explanation = passes.optimize(
        g.module, [*passes.DEFAULT_PASSES, NEGATIONS], lambda name, _: steps.append(name)
    )
    g.check(jit)
    assert steps == ["negations", "fold-qdq"]
    assert [
        (remark.fired, remark.message) for remark in explanation.remarks if remark.pass_name == "negations"
    ] == [
        (True, "cancelled"),
        (False, "it negates only once"),
    ]


def test_the_explanation_has_locations_and_counts():
    explanation = passes.optimize(parse("dq_shape_ops_q"))
    [fold] = [remark for remark in explanation.remarks if remark.pass_name == "fold-qdq"]
    assert fold.location == f"{CASES['dq_shape_ops_q'].path}:13:8"
    assert explanation.before == passes.Census(1, 1, 0, float_bytes=4 * (48 + 24 + 24 + 24))
    assert explanation.after == passes.Census(0, 0, 0, 0)


def test_a_pattern_that_never_settles_is_named():
    def again(op, _):
        return [build.create(op.name, op.result.type, list(op.operands))]

    restless = passes.PatternPass(
        "restless", [passes.Pattern("again", ("quant.dcast",), lambda op: True, again)]
    )
    with pytest.raises(CompileError, match=r"fake_quant_is_kept\.mlir:5:8: restless does not settle"):
        restless.run(parse("fake_quant_is_kept"))


def test_an_exception_in_a_pattern_reaches_the_caller():
    broken = passes.PatternPass(
        "broken", [passes.Pattern("divide", ("quant.dcast",), lambda op: 1 / 0, None)]
    )
    with pytest.raises(ZeroDivisionError):
        broken.run(parse("fake_quant_is_kept"))


def test_threads_give_what_one_thread_gives():
    def optimized(seed):
        with Graph(seed=seed) as g:
            Drawing(g).draw()
        return passes.optimize(g.module), str(g.module)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(optimized, range(24))) == list(map(optimized, range(24)))
