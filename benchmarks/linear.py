"""The quantized linear beside ONNX Runtime WebGPU, ncnn and ggml."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import geometric_mean

from benchmarks import machine
from benchmarks.engines import ggml, ncnn, ort, ours
from benchmarks.problem import Linear
from benchmarks.table import Row, Table, ratio
from benchmarks.trial import Engine, TrialSettings, fastest

SHAPES = ((1, 2048, 2048), (128, 384, 1536), (256, 1024, 1024), (37, 1000, 333))

OURS, CPU = "pipeline", "ORT CPU"
PEERS = ("ORT WebGPU", "ncnn", "ggml")

OUR_TOLERANCE = 1e-4
# A peer may compute in f16, or quantize the activations itself.
PEER_TOLERANCE = 2e-2


def engines(linear: Linear, settings: TrialSettings) -> Iterator[Engine]:
    """A peer appears once for each way it has of running the layer, and counts with its fastest."""
    peer = partial(Engine, tolerance=PEER_TOLERANCE)
    yield Engine(OURS, partial(ours.linear, linear), OUR_TOLERANCE)
    if linear.scheme == "w8a8":
        yield peer("ORT WebGPU", partial(ort.linear, linear, webgpu=True))
        yield peer("ncnn", partial(ncnn.inner_product, linear))
        yield peer("ncnn", partial(ncnn.convolution, linear))
        yield peer(CPU, partial(ort.linear, linear, webgpu=False), uses_vulkan=False)
        return
    for level in (0, 4):
        yield peer("ORT WebGPU", partial(ort.linear, linear, webgpu=True, accuracy_level=level))
        yield peer(CPU, partial(ort.linear, linear, webgpu=False, accuracy_level=level), uses_vulkan=False)
    yield peer("ncnn", partial(ncnn.gemm, linear))
    yield peer("ggml", partial(ggml.linear, linear))
    # On lavapipe, cooperative matrices make ggml slower, and wrong on ragged shapes.
    if not settings.is_software:
        yield peer("ggml", partial(ggml.linear, linear, cooperative_matrices=True))


def run(problems: Sequence[Linear], settings: TrialSettings) -> Table:
    table, speedups, failures = Table("Quantized linear, host to host, in ms"), [], defaultdict(list)
    # CPU time adds up the cores, so it cannot be compared with a ceiling in wall time.
    ceiling = None if settings.statistic == "cpu" else machine.fma_ceiling(settings.seconds)
    for linear in problems:
        # A copy, so that the operands which it caches are not sent to each child.
        outcomes = fastest(str(linear), engines(linear, settings), replace(linear).expected(), settings)
        times = {name: outcome.milliseconds for name, outcome in outcomes.items()}
        best_peer = min(filter(None, map(times.get, PEERS)), default=None)
        speedup = ratio(best_peer, times[OURS])
        speedups += [speedup] if speedup else []
        row: Row = {"linear": str(linear), **{name: times.get(name) for name in (OURS, *PEERS)}}
        gflops = ratio(linear.flops / 1e6, times[OURS])
        row |= {"speed-up": speedup, "GFLOP/s": gflops, "% of FMA": ratio(gflops, ceiling and ceiling / 100)}
        table.rows.append(row | {CPU: times[CPU]})
        table.failed |= times[OURS] is None
        for name, outcome in outcomes.items():
            if outcome.failure:
                failures[name, outcome.failure].append(str(linear))
    if speedups:
        table.notes.append(
            f"Against the fastest Vulkan peer of each of {len(speedups)} cells: "
            f"geometric mean {geometric_mean(speedups):.2f}×, least {min(speedups):.2f}×."
        )
    if ceiling:
        table.notes.append(f"A shader of nothing but f32 FMAs reaches {ceiling:,.0f} GFLOP/s.")
    table.notes += [f"{name} on {', '.join(cells)}: {reason}" for (name, reason), cells in failures.items()]
    return table
