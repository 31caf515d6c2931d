"""How compile time and memory grow with ten times the layers, and with ten times the weights.

Each compilation has a process of its own, and the quickest of a few counts. Time is CPU time, and memory is
the growth of the peak resident size. Both start after a tiny compilation, so start-up flatters no ratio.

    python -m benchmarks.compile_scaling
"""

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import func

import pipeline
from pipeline_ir.build import apply, elementwise, fill, generic, scalar, tensor_type
from pipeline_ir.casts import dequantize, quantize
from pipeline_ir.constants import make_constant
from pipeline_ir.quantization import Quantization

ROWS = 16
REPEATS = 3
# Pairs of (layers, width).
GROWTH = {"layers": ((20, 256), (200, 256)), "weights": ((8, 1280), (8, 4048))}


def layer(x: ir.Value, width: int, generator: np.random.Generator) -> ir.Value:
    """An int8 linear with scales of its own, a ReLU and a residual."""
    per_tensor = Quantization.make("i8", generator.uniform(0.01, 0.02))
    per_channel = Quantization.make("i8", generator.uniform(0.001, 0.002, (width, 1)))
    weights = dequantize(make_constant(generator.integers(-127, 128, (width, width), np.int8)), per_channel)
    (product,) = generic(
        [dequantize(quantize(x, per_tensor), per_tensor), weights],
        [fill((ROWS, width), scalar(0, "f32"))],
        [(0, 2), (1, 2), (0, 1)],
        lambda a, b, total: apply("arith.addf", total, apply("arith.mulf", a, b)),
        ["parallel", "parallel", "reduction"],
    )
    return elementwise(
        [product, x],
        "f32",
        lambda y, skip: apply("arith.addf", apply("arith.maximumf", y, scalar(0, "f32")), skip),
    )


def write_model(path: Path, layers: int, width: int) -> None:
    generator = np.random.default_rng(0)
    with ir.Context(), ir.Location.unknown():
        module, type = ir.Module.create(), tensor_type((ROWS, width), "f32")
        function = func.FuncOp("main", ([type], [type]), ip=ir.InsertionPoint(module.body))
        with ir.InsertionPoint(function.add_entry_block()):
            x = function.arguments[0]
            for _ in range(layers):
                x = layer(x, width, generator)
            func.ReturnOp([x])
        with path.open("wb") as file:
            module.operation.write_bytecode(file)


def measure(warm_up: Path, model: Path) -> tuple[float, float]:
    """Seconds and MiB."""

    def usage_after(path: Path) -> tuple[float, float]:
        pipeline.compile(path, target="portable").save(path.with_suffix(".vkm"))
        return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    before, after = usage_after(warm_up), usage_after(model)
    return after[0] - before[0], after[1] - before[1]


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    print(
        "| Ten times the | Layers x width | Seconds | MiB | Time ratio | Memory ratio |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        warm_up, model = Path(folder, "warm_up.mlirbc"), Path(folder, "model.mlirbc")
        in_new_process(write_model, warm_up, 1, 32)
        for name, sizes in GROWTH.items():
            results = []
            for size in sizes:
                in_new_process(write_model, model, *size)
                results.append(min(in_new_process(measure, warm_up, model) for _ in range(REPEATS)))
            (small_time, small_memory), (time_taken, memory) = results
            print(
                f"| {name} | {' to '.join(f'{layers}x{width}' for layers, width in sizes)} "
                f"| {small_time:.1f} to {time_taken:.1f} | {small_memory:.0f} to {memory:.0f} "
                f"| {time_taken / small_time:.1f} | {memory / small_memory:.1f} |"
            )


if __name__ == "__main__":
    main()
