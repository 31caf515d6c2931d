"""What a call adds to Vulkan's own cost of submitting one dispatch and waiting for it."""

import pipeline
from benchmarks.engines.ours import linear_source
from benchmarks.linear import OUR_TOLERANCE
from benchmarks.problem import Linear
from benchmarks.table import Table
from benchmarks.trial import TrialSettings, relative_error, take_turns
from pipeline._runtime.vulkan import vk


def run(settings: TrialSettings) -> Table:
    linear = Linear("w8", 1, 4, 4)
    artifact = pipeline.compile(linear_source(linear), tuning=False)
    (entry,) = artifact.manifest.entry_points
    model, x = pipeline.load(artifact), linear.x
    recorded = model._loaded_entries[entry.name].latest.host_to_host
    assert recorded is not None
    gpu, submission = model.device._gpu, recorded[0].submission.last
    library, device, queue, fences = vk.lib, gpu.handle, gpu.queue, gpu._fences

    def bare() -> None:
        library.vkResetFences(device, 1, fences)
        library.vkQueueSubmit(queue, 1, submission, fences[0])
        library.vkWaitForFences(device, 1, fences, True, 2**64 - 1)

    ways = {"bare submit and wait": bare, "model(x)": lambda: model(x), "model(x=x)": lambda: model(x=x)}
    is_right = relative_error(model(x), linear.expected()) <= OUR_TOLERANCE
    times = take_turns(list(ways.values()), settings)
    table = Table(f"Calling a model of {len(entry.dispatches)} dispatch", failed=not is_right)
    for name, milliseconds in zip(ways, times, strict=True):
        table.rows.append({"call": name, "µs": 1e3 * milliseconds, "ratio": milliseconds / times[0]})
    return table
