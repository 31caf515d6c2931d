"""The compiler inside someone else's program."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torch_mlir import ir

import pipeline
import pipeline_errors
from dialect_passes import DEFAULT_PASSES, Pattern, PatternPass
from pipeline._driver.phases import PHASES
from support.cases import CASES
from support.command import command
from support.iree import compile_for_iree, run_on_iree
from support.programs import DEMO, SCATTER, SUBTRACT, saved

SHAPES = {"a": (2,), "b": (2,)}
ADD_INSTEAD = PatternPass(
    "add-instead",
    [
        Pattern(
            "subtraction",
            roots=("arith.subf",),
            match=lambda op: list(op.operands),
            rewrite=lambda op, operands: (
                ir.Operation.create("arith.addf", [op.result.type], operands).results
            ),
        )
    ],
)


def run_subtract(**options):
    return pipeline.load(pipeline.compile(saved(SUBTRACT), shapes=SHAPES, **options))([5, 7], [1, 2]).tolist()


def test_a_hook_sees_each_phase_in_order(no_driver):
    seen, source = [], CASES["linear_w8"].path
    hooks = {phase.name: lambda module: seen.append(str(module)) for phase in reversed(PHASES)}
    pipeline.compile(source, hooks=hooks)
    assert seen == [str(pipeline.lower(source, phase.name)) for phase in PHASES]


@pytest.mark.parametrize("phase", ["imported", "optimized", "linalg", "dispatches"])
def test_a_pattern_runs_at_any_phase(phase, driver):
    assert run_subtract(hooks={phase: ADD_INSTEAD.run}) == [6, 9]


def test_a_pass_joins_the_optimiser_for_one_compilation(driver):
    assert run_subtract(passes=[*DEFAULT_PASSES, ADD_INSTEAD]) == [6, 9]
    assert run_subtract() == [4, 5]


def test_a_hook_that_breaks_the_ir_is_named():
    def drop_return(module):
        module.body.operations[0].regions[0].blocks[0].operations[-1].erase()

    with pytest.raises(pipeline.CompileError, match="the hook on optimized left invalid IR"):
        pipeline.lower(DEMO, "linalg", hooks={"optimized": drop_return})
    with pytest.raises(pipeline.UsageError, match="imported, optimized"):
        pipeline.lower(DEMO, "linalg", hooks={"optimised": print})


def test_the_callers_module_and_context_are_left_as_they_were(no_driver):
    context = ir.Context()
    module = ir.Module.parse(DEMO.read_text(), context)
    before = str(module)
    pipeline.compile(module)
    assert pipeline.lower(module, "linalg").context is context
    assert str(module) == before and not context.allow_unregistered_dialects


def test_two_threads_do_not_disturb_each_other(no_driver):
    jobs = [(DEMO, "portable", DEFAULT_PASSES), (CASES["linear_w8a8"].path, "software", ())]
    meeting = threading.Barrier(2)

    def build(job, hooks=None):
        source, target, passes = job
        artifact = pipeline.compile(source, target=target, passes=passes, hooks=hooks)
        return artifact.manifest, artifact.shaders, artifact.data

    def build_in_step(job):
        try:
            return build(job, {phase.name: lambda module: meeting.wait() for phase in PHASES})
        except BaseException:
            meeting.abort()
            raise

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(build_in_step, jobs))
    assert together == [build(job) for job in jobs]


def test_the_public_names():
    assert all(getattr(pipeline, name) for name in pipeline.__all__)
    assert all(
        issubclass(getattr(pipeline, name), pipeline.PipelineError) for name in pipeline_errors.__all__
    )
    assert not hasattr(pipeline, "Compilation")


@pytest.fixture(scope="module")
def iree_module(tmp_path_factory):
    """All the programs, each under its own name: IREE takes longer to start than to compile one."""
    folder = tmp_path_factory.mktemp("iree")
    sources = {name: case.path for name, case in CASES.items()}
    with ir.Context(), ir.Location.unknown():
        whole = ir.Module.create()
        for name, source in (sources | {"scatter": saved(SCATTER, folder / "scatter.mlir")}).items():
            part = ir.Module.parse(command("compile", source, "--emit", "linalg").succeeded())
            (function,) = part.body.operations
            function.clone(ir.InsertionPoint(whole.body)).attributes["sym_name"] = ir.StringAttr.get(name)
    return compile_for_iree(whole, folder)


@pytest.mark.parametrize("name", CASES)
def test_iree_gives_the_same_numbers(name, iree_module):
    case = CASES[name]
    case.check(run_on_iree(iree_module, name, case.arrays("inputs"), len(case.arrays("expected"))))


def test_iree_runs_a_scatter(iree_module):
    new, expected = np.float32([[1, 2, 3], [4, 5, 6]]), np.zeros((5, 3), np.float32)
    (result,) = run_on_iree(iree_module, "scatter", [new, expected, np.array([[3], [0]])], 1)
    expected[[3, 0]] = new
    np.testing.assert_array_equal(result, expected)
