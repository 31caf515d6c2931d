"""Programs that do nothing but multiply, or nothing but read, to measure what a device can do at best."""

from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._ir import build
from pipeline_kernels._dispatch.editing import define_function
from pipeline_kernels._targets import Target

# Enough independent sums to hide an FMA's latency, and enough work in a step to hide the loop's own.
_SUMS, _UNROLL, _STEPS = 10, 32, 64
_SLABS = 16


@dataclass(frozen=True)
class Ceilings:
    """`module` has the entry points `fma`, which does `flops`, and `bandwidth`."""

    module: ir.Module
    flops: int


def build_ceilings(target: Target) -> Ceilings:
    invocations = max(1 << 13, 16 * target.parallelism)
    # Larger than any cache, so that the reads come from memory.
    slab = min(target.max_buffer_bytes // 2, 1 << 28) // 4 // _SLABS
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            define_function("fma", [build.tensor_type([invocations], "f32")], _multiply, "public")
            define_function("bandwidth", [build.tensor_type([_SLABS, slab], "f32")], _read, "public")
    return Ceilings(module, 2 * _SUMS * _UNROLL * _STEPS * invocations)


def _multiply(seeds: ir.Value) -> list[ir.Value]:
    def body(x: ir.Value) -> ir.Value:
        sums = [build.apply("arith.addf", x, build.scalar(n, "f32")) for n in range(_SUMS)]
        bounds = [build.scalar(bound, "index") for bound in (0, _STEPS, 1)]
        loop = ir.Operation.create("scf.for", [x.type] * _SUMS, [*bounds, *sums], regions=1)
        block = loop.regions[0].blocks.append(ir.IndexType.get(), *[x.type] * _SUMS)
        with ir.InsertionPoint(block):
            sums = list(block.arguments)[1:]
            for _ in range(_UNROLL):
                sums = [build.apply("math.fma", each, x, x) for each in sums]
            ir.Operation.create("scf.yield", [], sums)
        return _total(*loop.results)

    return [build.elementwise([seeds], "f32", body)]


def _read(slabs: ir.Value) -> list[ir.Value]:
    maps = [[ir.AffineConstantExpr.get(n), 0] for n in range(_SLABS)]
    output = build.empty(slabs.type.shape[1:], "f32")
    return build.generic([slabs] * _SLABS, [output], [*maps, [0]], lambda *values: _total(*values[:-1]))


def _total(first: ir.Value, *others: ir.Value) -> ir.Value:
    for other in others:
        first = build.apply("arith.addf", first, other)
    return first
