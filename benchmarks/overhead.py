"""What a call adds to Vulkan's own cost of submitting one dispatch and waiting for it."""

import statistics
import time

import numpy as np

import pipeline
from benchmarks.engines.ours import linear_source
from benchmarks.linear import OUR_TOLERANCE
from benchmarks.problem import Linear
from benchmarks.table import Table
from benchmarks.trial import Settings, relative_error
from pipeline.runtime._vulkan import vk

_CALLS_IN_A_BURST = 50


def run(settings: Settings) -> Table:
    linear = Linear("w8", 1, 4, 4)
    artifact = pipeline.compile(linear_source(linear), tuning=False)
    (entry,) = artifact.manifest.entry_points
    model, x = pipeline.load(artifact), linear.x
    gpu, submission = model.device._gpu, model._functions[entry.name].device_only.pointer
    library, device, queue, fences = vk.lib, gpu.handle, gpu.queue, gpu._fences

    def bare() -> None:
        library.vkResetFences(device, 1, fences)
        library.vkQueueSubmit(queue, 1, submission, fences[0])
        library.vkWaitForFences(device, 1, fences, True, 2**64 - 1)

    ways = {"bare submit and wait": bare, "model(x)": lambda: model(x), "model(x=x)": lambda: model(x=x)}
    is_right = relative_error(model(x), linear.expected()) <= OUR_TOLERANCE
    # The ways take turns, so that they meet the same load on the machine.
    bursts: dict[str, list[float]] = {name: [] for name in ways}
    deadline = time.perf_counter() + 3 * settings.seconds
    while not bursts["model(x)"] or time.perf_counter() < deadline:
        for name, way in ways.items():
            start = time.perf_counter()
            for _ in range(_CALLS_IN_A_BURST):
                way()
            bursts[name].append((time.perf_counter() - start) / _CALLS_IN_A_BURST)
    medians = np.array([statistics.median(times) for times in bursts.values()])
    table = Table(f"Calling a model of {len(entry.dispatches)} dispatch", failed=not is_right)
    for name, median in zip(ways, medians, strict=True):
        table.rows.append({"call": name, "µs": float(1e6 * median), "ratio": float(median / medians[0])})
    return table
