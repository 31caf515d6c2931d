"""Random programs of quantized ops along ranges, against ONNX Runtime: `make test-onnx-programs`.

Each runs in a process of its own. Any outcome but the right numbers fails the command.
"""

import argparse
import collections
import math
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx

import pipeline
from backend.harness import compiled
from backend.targets import as_gpu
from onnx_import.graphs import Graph, run_onnx_runtime
from onnx_import.isolation import in_a_process
from onnx_import.random_steps import Steps, UnfitError, Value, require
from pipeline._runtime.base_model import as_list
from pipeline.runtime import Device
from support.ranges import drawn_sizes, poison

RIGHT, WRONG, REFUSED = "right", "WRONG", "REFUSED"
MOST_ELEMENTS, CALLS = 40_000, 5
TARGETS = ("auto", "portable", "nvidia", "auto", "amd", "adreno", "mali")


@dataclass(frozen=True)
class Program:
    model: onnx.ModelProto
    dims: dict
    inputs: list
    # For each output.
    tolerances: list


def draw(seed):
    random = np.random.default_rng(seed)
    steps = Steps(graph := Graph(25), random)
    dims = {
        "batch": steps.pick((1, 1), (1, 3), (2, 4)),
        "length": steps.pick((1, 8), (2, 19), (3, 70), (1, 150)),
    }
    width = steps.pick(8, 16, 24, 32, 40, 64)
    shapes = [(*sizes, width) for sizes in drawn_sizes(list(dims.values()), CALLS, seed)]
    inputs = [np.float32(np.round(random.standard_normal(shape) * 16) / 16) for shape in shapes]
    values = [Value(graph.input(inputs[0], "x", [*dims, width]), list(np.array(shapes).T))]
    count = random.integers(3, 8)
    while len(values) <= count:
        is_move = values[-1].tolerance or (random.random() < 0.35 and len(values) < count)
        nodes = len(graph.proto.node)
        try:
            value = (steps.move if is_move else steps.quantized_op)(values[-1])
            require(math.prod(value.sizes).max() <= MOST_ELEMENTS)
            values.append(value)
        except UnfitError:
            del graph.proto.node[nodes:]
    earlier = [steps.pick(*values[1:])] if random.random() < 0.4 else []
    outputs = {value.name: value.tolerance for value in (values[-1], *earlier)}
    return Program(graph.model(*outputs), dims, inputs, list(outputs.values()))


def compile_for(model, target, device, disable=(), **options):
    """A GPU's kernels are held to what the device can do."""
    if target in ("auto", "portable"):
        return pipeline.compile(model, target=target, disable=disable, **options)
    return compiled(
        pipeline.lower(model, "optimized", **options), as_gpu(device, target), disabled=frozenset(disable)
    )


def check(seed):
    program, device = draw(seed), Device()
    artifact = compile_for(program.model, TARGETS[seed % len(TARGETS)], device, dims=program.dims)
    with pipeline.load(artifact, device) as loaded:
        for x in program.inputs:
            results = zip(as_list(poison(loaded)(x)), run_onnx_runtime(program.model, {"x": x}), strict=True)
            for (actual, expected), tolerance in zip(results, program.tolerances, strict=True):
                bound = tolerance * (max(1, np.abs(expected).max()) if tolerance < 1e-3 else 1)
                np.testing.assert_allclose(actual, expected, 0, bound, err_msg=f"at {x.shape}", strict=True)


def judged(check, seed):
    try:
        check(seed)
    except AssertionError as error:
        return WRONG, str(error)
    except pipeline.PipelineError as error:
        return REFUSED, str(error)
    return RIGHT, ""


def options_of(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    return parser


def sweep(judge, options):
    """Returns the command's exit status."""
    # Loads the compiler once, before the forks.
    compile_for(draw(0).model, "portable", None, dims=draw(0).dims)
    counts = collections.Counter()
    for seed in range(options.first, options.first + options.count):
        outcome, reason = in_a_process(judge, seed)
        counts[outcome] += 1
        if outcome != RIGHT:
            print(f"{seed}: {outcome}: {' '.join(reason.split())[:300]}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return int(counts[RIGHT] != options.count)


if __name__ == "__main__":
    sys.exit(sweep(partial(judged, check), options_of(__doc__).parse_args()))
