"""Timing a model: whole calls, the device's part of them, and each dispatch."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np

from pipeline._artifact import Artifact
from pipeline._artifact.manifest import Dispatch, EntryPoint
from pipeline._runtime.arrays import Array
from pipeline._runtime.commands import CommandPool
from pipeline._runtime.device import Device
from pipeline._runtime.gpu import Submission
from pipeline._runtime.loading import load
from pipeline._runtime.model import Model
from pipeline._runtime.recorded_call import RecordedCall
from pipeline._runtime.vulkan import Handle, HandleScope, call, vk
from pipeline_errors import DeviceError


@dataclass(frozen=True)
class Timing:
    """Seconds for one run."""

    minimum: float
    median: float
    runs: int


@dataclass(frozen=True)
class Ceilings:
    """The most arithmetic, and the most memory traffic, that a device was seen to do."""

    gflops: float
    gbytes_per_second: float


@dataclass(frozen=True)
class DispatchTime:
    dispatch: Dispatch
    seconds: float
    # Among all of the entry point's dispatches, of which a call may skip some.
    position: int

    @property
    def gflops(self) -> float:
        return self.dispatch.flops / self.seconds / 1e9

    @property
    def gbytes_per_second(self) -> float:
        return self.dispatch.bytes_moved / self.seconds / 1e9

    def share_of(self, ceilings: Ceilings) -> float:
        """The larger of its shares of the peak arithmetic and of the peak bandwidth."""
        return max(self.gflops / ceilings.gflops, self.gbytes_per_second / ceilings.gbytes_per_second)


def time_calls(function: Callable[[], object], seconds: float = 1.0, at_least: int = 5) -> Timing:
    """The first call is not timed: a software driver compiles its kernels then."""
    function()
    samples = []
    for _ in repeats(seconds, at_least):
        start = time.perf_counter()
        function()
        samples.append(time.perf_counter() - start)
    return Timing(min(samples), statistics.median(samples), len(samples))


def device_runner(model: Model, entry: str | None = None) -> Callable[[], None]:
    """Submits an entry point, the first by default, and waits. Its inputs are those of the last call."""

    def run() -> None:
        with _holding(model, entry) as recording:
            recording.program.gpu.run(recording.device_only)

    return run


def time_device(model: Model, entry: str | None = None, seconds: float = 1.0, at_least: int = 5) -> Timing:
    """A call without its copies to and from the host."""
    with _holding(model, entry) as recording:
        gpu, submission = recording.program.gpu, recording.device_only
        return time_calls(lambda: gpu.run(submission), seconds, at_least)


def profile(
    model: Model, entry: str | None = None, seconds: float = 1.0, at_least: int = 3
) -> list[DispatchTime]:
    """The median time of each dispatch when it runs alone, on the inputs of the last call."""
    with dispatch_timer(model, entry) as sample:
        sample()
        medians = np.median([sample() for _ in repeats(seconds, at_least)], axis=0)
    with _holding(model, entry) as recording:
        return list(map(DispatchTime, recording.entry.dispatches, medians.tolist(), recording.positions))


@contextmanager
def dispatch_timer(model: Model, entry: str | None = None) -> Iterator[Callable[[], Array]]:
    """Gives a function that runs an entry point once, and returns the seconds that each dispatch took."""
    with _holding(model, entry) as recording, closing(HandleScope(recording.program.gpu)) as scope:
        gpu = recording.program.gpu
        if not gpu.adapter.timestamp_bits:
            raise DeviceError(f"{gpu.adapter.info.name} has no timestamps, so it cannot time each dispatch")
        stamps = np.empty(len(recording.entry.dispatches) + 1, np.uint64)
        info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=len(stamps))
        queries = scope.create(gpu.handle, "QueryPool", info)
        submission = _record_with_timestamps(recording, scope, queries)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        destination = (stamps.nbytes, vk.ffi.from_buffer(stamps), stamps.itemsize, flags)
        seconds_per_tick = gpu.adapter.properties.limits.timestampPeriod * 1e-9

        def sample() -> Array:
            gpu.run(submission)
            call("vkGetQueryPoolResults", gpu.handle, queries, 0, len(stamps), *destination)
            ticks = np.diff(stamps) & np.uint64(2**gpu.adapter.timestamp_bits - 1)
            return np.maximum(ticks, 1) * seconds_per_tick

        yield sample


def measure_ceilings(artifact: Artifact, device: Device, seconds: float = 0.5) -> Ceilings:
    """Runs the compiler's ceiling artifact, whose entry points are `fma` and `bandwidth`."""
    with load(artifact, device, cache=False) as model:
        flops = sum(dispatch.flops for dispatch in model._entry("fma").dispatches)
        moved = sum(dispatch.bytes_moved for dispatch in model._entry("bandwidth").dispatches)
        return Ceilings(
            flops / time_device(model, "fma", seconds).minimum / 1e9,
            moved / time_device(model, "bandwidth", seconds).minimum / 1e9,
        )


def repeats(seconds: float, at_least: int) -> Iterator[None]:
    """Yields until both the time and the count are reached."""
    deadline = time.perf_counter() + seconds
    count = 0
    while count < at_least or time.perf_counter() < deadline:
        yield
        count += 1


@contextmanager
def _holding(model: Model, entry: str | None) -> Iterator[RecordedCall]:
    with model._locked():
        model._require_open()
        yield model._loaded_entries[_entry(model, entry).name].latest


def _entry(model: Model, name: str | None) -> EntryPoint:
    return model._entry(model.entry_points[0] if name is None else name)


def _record_with_timestamps(recording: RecordedCall, scope: HandleScope, queries: Handle) -> Submission:
    pool, finished = CommandPool(recording.program.gpu, scope), vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
    last_pieces = {piece.position: piece for batch in recording.batches for piece in batch}
    body: list[Handle] = []
    for batch in recording.batches:
        with pool.record() as commands:
            if not body:
                call("vkCmdResetQueryPool", commands.handle, queries, 0, len(last_pieces) + 1)
                call("vkCmdWriteTimestamp", commands.handle, finished, queries, 0)
            for piece in batch:
                recording.launch(commands, piece)
                commands.barrier("compute", "compute", "transfer")
                if piece == last_pieces[piece.position]:
                    call("vkCmdWriteTimestamp", commands.handle, finished, queries, piece.position + 1)
        body.append(commands.handle)
    return Submission(body)
