"""The time of each dispatch of a call, from the device's timestamps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pipeline._artifact.blocks import Loop
from pipeline._artifact.formulas import running_dispatches
from pipeline._artifact.manifest import Dispatch
from pipeline._runtime.commands import Commands
from pipeline._runtime.recorded_call import RecordedCall
from pipeline._runtime.recorder import Cache, Recorder, Recording, Shapes, Sizes
from pipeline._runtime.vulkan import HandleScope, call, vk
from pipeline._runtime.walk import Walk
from pipeline_errors import DeviceError


@dataclass(frozen=True)
class Ceilings:
    """The most arithmetic, and the most memory traffic, that a device was seen to do."""

    gflops: float
    gbytes_per_second: float


@dataclass(frozen=True)
class DispatchTime:
    """The time and the work are those of all its runs in one call."""

    dispatch: Dispatch
    seconds: float
    # Among all of the entry point's dispatches, of which a call may skip some.
    position: int
    runs: int = 1

    @property
    def gflops(self) -> float:
        return self.dispatch.flops / self.seconds / 1e9

    @property
    def gbytes_per_second(self) -> float:
        return self.dispatch.bytes_moved / self.seconds / 1e9

    def share_of(self, ceilings: Ceilings) -> float:
        """The larger of its shares of the peak arithmetic and of the peak bandwidth."""
        return max(self.gflops / ceilings.gflops, self.gbytes_per_second / ceilings.gbytes_per_second)


class DispatchTimer:
    """Runs each dispatch of a call alone, between two timestamps. `scope` owns those."""

    def __init__(self, recording: RecordedCall, scope: HandleScope) -> None:
        self._call, self._recorder = recording, recording.recorder
        self._gpu = gpu = recording.recorder.program.gpu
        if not gpu.adapter.timestamp_bits:
            raise DeviceError(f"{gpu.adapter.info.name} has no timestamps, so it cannot time each dispatch")
        count = len(recording.recorder.entry.dispatches) + 1
        info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=count)
        self._queries = scope.create(gpu.handle, "QueryPool", info)
        self._stretches: Cache[tuple[range, Sizes], tuple[dict[int, Dispatch], list[Recording]]] = Cache()
        self._runs: dict[int, list[tuple[Dispatch, float]]] = {}

    def sample(self) -> list[DispatchTime]:
        self._runs = {}
        self._call.begin()
        self._call.walk(self._recorder.word_uploads, partial(_TimedWalk, self))
        self._recorder.program.is_state_torn = False
        return [_in_all(position, runs) for position, runs in sorted(self._runs.items())]

    def recorded(self, stretch: range, sizes: Sizes) -> tuple[dict[int, Dispatch], list[Recording]]:
        if (stretch, sizes) not in self._stretches:
            running = running_dispatches(self._recorder.entry, stretch, sizes.values)
            recordings = self._recorder.record(list(running.items()), partial(self._stamp, len(running) + 1))
            self._stretches.keep((stretch, sizes), (running, recordings))
        return self._stretches[stretch, sizes]

    def read(self, running: dict[int, Dispatch]) -> None:
        """Notes the times of the stretch that has just run."""
        stamps, adapter = np.empty(len(running) + 1, np.uint64), self._gpu.adapter
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        destination = (stamps.nbytes, vk.ffi.from_buffer(stamps), stamps.itemsize, flags)
        call("vkGetQueryPoolResults", self._gpu.handle, self._queries, 0, len(stamps), *destination)
        ticks = np.diff(stamps) & np.uint64(2**adapter.timestamp_bits - 1)
        times = np.maximum(ticks, 1) * adapter.properties.limits.timestampPeriod * 1e-9
        for (position, dispatch), seconds in zip(running.items(), times.tolist(), strict=True):
            self._runs.setdefault(position, []).append((dispatch, seconds))

    def _stamp(self, count: int, commands: Commands, finished: int) -> None:
        if finished:
            commands.barrier("compute", "compute", "transfer")
        else:
            call("vkCmdResetQueryPool", commands.handle, self._queries, 0, count)
        stage = vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        call("vkCmdWriteTimestamp", commands.handle, stage, self._queries, finished)


class _TimedWalk(Walk):
    """Waits after every stretch, since the next one overwrites its timestamps."""

    def __init__(
        self,
        timer: DispatchTimer,
        recorder: Recorder,
        shapes: Shapes,
        sizes: Sizes,
        first: Sequence[Recording],
    ) -> None:
        super().__init__(recorder, shapes, sizes, first)
        self._timer = timer

    def _stretch(self, stretch: range) -> None:
        running, recordings = self._timer.recorded(stretch, self.sizes)
        if running:
            self._add(recordings)
            self._submit()
            self._timer.read(running)

    def _repeat(self, loop: Loop) -> None:
        self._step_by_step(loop)


def _in_all(position: int, runs: Sequence[tuple[Dispatch, float]]) -> DispatchTime:
    dispatches, times = zip(*runs, strict=True)
    flops, moved = sum(run.flops for run in dispatches), sum(run.bytes_moved for run in dispatches)
    return DispatchTime(
        replace(dispatches[0], flops=flops, bytes_moved=moved), sum(times), position, len(runs)
    )
