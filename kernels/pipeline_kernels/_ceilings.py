"""Programs that do nothing but multiply, or nothing but read, to measure what a device can do at best."""

from collections.abc import Sequence
from dataclasses import replace

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.build import define_function
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._pipeline import run_through
from pipeline_kernels._program import Program
from pipeline_kernels._read_program import read_program

# Enough independent sums to hide an FMA's latency, and enough work in a step to hide the loop's own.
_SUMS, _UNROLL, _STEPS = 10, 32, 64
_SLABS = 16


def ceiling_program(options: KernelOptions) -> Program:
    """Functions `fma` and `bandwidth`, to time for the device's best rate of each."""
    target = options.target
    invocations = max(1 << 13, 16 * target.parallelism)
    # Larger than any cache, so that the reads come from memory.
    slab = min(target.max_buffer_bytes // 2, 1 << 28) // 4 // _SLABS
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            define_function("fma", [build.tensor_type([invocations], "f32")], _multiply, "public")
            define_function("bandwidth", [build.tensor_type([_SLABS, slab], "f32")], _read, "public")
    run_through("generate-spirv", module, options)
    program = read_program(module, options)
    fma, bandwidth = program.functions
    counted = replace(fma.steps[0], flops=2 * _SUMS * _UNROLL * _STEPS * invocations)
    return replace(program, functions=(replace(fma, steps=(counted,)), bandwidth))


def _multiply(seeds: ir.Value) -> list[ir.Value]:
    def body(x: ir.Value) -> ir.Value:
        sums = [build.apply("arith.addf", x, build.scalar(n, "f32")) for n in range(_SUMS)]

        def step(_: ir.Value, *sums: ir.Value) -> Sequence[ir.Value]:
            for _turn in range(_UNROLL):
                sums = tuple(build.apply("math.fma", total, x, x) for total in sums)
            return sums

        return _total(*build.for_loop(build.index(0), build.index(_STEPS), sums, step))

    return [build.elementwise([seeds], "f32", body)]


def _read(slabs: ir.Value) -> list[ir.Value]:
    maps = [[ir.AffineConstantExpr.get(n), 0] for n in range(_SLABS)]
    output = build.empty(slabs.type.shape[1:], "f32")
    return build.generic([slabs] * _SLABS, [output], [*maps, [0]], lambda *values: _total(*values[:-1]))


def _total(first: ir.Value, *others: ir.Value) -> ir.Value:
    for other in others:
        first = build.apply("arith.addf", first, other)
    return first
