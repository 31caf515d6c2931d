"""`verify` and `tune`, on models with loops, branches and shapes that depend on the data."""

import numpy as np

import pipeline
from loops.random_dialects import Onnx
from pipeline._driver.options import Options
from pipeline._driver.targets import kernel_options
from pipeline._tools.tuning.candidates import tuning_cases

X = np.arange(24, dtype=np.float32).reshape(3, 8) % 5


def model_of(main, rows=3):
    ops = Onnx()
    return ops.g.model(main(ops, ops.g.input(X, "x", [rows, 8])))


def test_verify_checks_two_steps_of_a_loop_and_work_at_a_measured_size(driver):
    def main(ops, x):
        _, states = ops.scan(x, [ops.sum(x, 0)], lambda row, h: ([ops.add(ops.linear(h, 8, 8), row)], [h]))
        return ops.cumsum(ops.prefix(states, 0, ops.count(x, 4)), 0)

    verdict = pipeline.verify(model_of(main), inputs=[X])
    assert verdict.verified, verdict
    assert [len(step.calls) for step in verdict.steps if step.kind.startswith("linear")] == [2]


def test_verify_tells_of_a_branch_that_no_call_took(driver):
    def main(ops, x):
        return ops.branch(ops.holds(x), lambda: [ops.add(x, x)], lambda: [ops.multiply(x, x)])[0]

    verdict = pipeline.verify(model_of(main), inputs=[X])
    assert verdict.passed and not verdict.verified
    assert "No call reached 1 dispatch in a branch or a loop" in str(verdict)


def test_verify_accepts_shapes_that_follow_from_random_numbers():
    model = model_of(lambda ops, x: ops.elements(ops.g.RandomNormalLike(x), 0), rows=300)
    verdict = pipeline.verify(model, device="reference")
    assert verdict.passed and "the model draws random numbers" in str(verdict)


def test_tuning_weighs_a_problem_by_the_steps_of_its_loop():
    def weights(steps):
        def main(ops, x):
            (y,) = ops.repeat(steps, [x], lambda _, h: ([ops.linear(h, 8, 8)], []))
            return ops.linear(y, 8, 4)

        manifest = pipeline.compile(model_of(main), target="portable", disable=["merge-steps"]).manifest
        cases, _ = tuning_cases(manifest, kernel_options(Options(target="portable")))
        return sorted(case.weight for case in cases)

    (after, inside), longer = weights(20), weights(60)
    assert longer == [after, 3 * inside]
