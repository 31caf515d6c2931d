"""Random programs with loops, branches and masks, against eager PyTorch: `make test-loop-programs`.

Each runs in a process of its own. Any outcome but the right numbers fails the command.
"""

import re
import sys
from functools import partial

import numpy as np
import torch

import pipeline
from loops.random_dialects import MODULUS, Eager, Exported, Onnx, weights
from loops.random_source import Source
from onnx_import.random_programs import TARGETS, compile_for, judged, options_of, sweep
from pipeline._runtime.base_model import as_list
from pipeline.runtime import Device
from support.ranges import drawn_sizes, poison

CALLS = 8
# For the sizes from the data that nothing else bounds: every count is less.
BOUND = MODULUS


class Program:
    def __init__(self, seed, front_end):
        self.source = source = Source(seed, has_onnx_loops=front_end == "onnx")
        exec(source.text, names := {})
        self.main, random = names["main"], np.random.default_rng(seed)
        shapes = drawn_sizes(source.ranges, CALLS, seed)
        self.inputs = [random.integers(-6, 7, shape).astype(np.float32) for shape in shapes]
        self.shapes = {"x": [most if least == most else (least, most) for least, most in source.ranges]}

    def expected(self, x):
        return [result.numpy() for result in self.main(Eager(), torch.from_numpy(x))]

    def in_onnx(self):
        ops, x = Onnx(), self.inputs[1]
        results = self.main(ops, ops.g.input(x, "x", [f"axis{axis}" for axis in range(x.ndim)]))
        return ops.g.model(*map(ops.g.Identity, results)), {"shapes": self.shapes}

    def in_torch(self):
        pairs = [tuple(map(int, pair)) for pair in re.findall(r"linear\(\w+, (\d+), (\d+)", self.source.text)]
        main, ops = self.main, Exported({pair: torch.from_numpy(weights(*pair)) for pair in pairs})

        class Model(torch.nn.Module):
            def forward(self, x):
                return main(ops, x)

        return Model(), {"example_inputs": (torch.from_numpy(self.inputs[1]),), "shapes": self.shapes}


def check(seed, front_end):
    program, device = Program(seed, front_end), Device(_staged=seed % 5 == 0)
    model, options = program.in_onnx() if front_end == "onnx" else program.in_torch()
    # Without this pass, the host runs even the smallest loop.
    disable = ["merge-steps"] if seed % 3 == 0 else []
    artifact = compile_for(model, TARGETS[seed % len(TARGETS)], device, disable, bounds=BOUND, **options)
    with pipeline.load(artifact, device) as loaded:
        for x in program.inputs:
            for actual, expected in zip(as_list(poison(loaded)(x)), program.expected(x), strict=True):
                np.testing.assert_array_equal(actual, expected, f"at {x.shape}", strict=True)


def main():
    parser = options_of(__doc__)
    parser.add_argument("--front-end", choices=["onnx", "torch"], default="onnx")
    parser.add_argument("--show", action="store_true", help="print the first seed's program, and stop")
    options = parser.parse_args()
    if options.show:
        program = Program(options.first, options.front_end)
        print(f"# {program.shapes}\n{program.source.text}")
        return 0
    return sweep(partial(judged, partial(check, front_end=options.front_end)), options)


if __name__ == "__main__":
    sys.exit(main())
