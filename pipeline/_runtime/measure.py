"""Timing a model: whole calls, the device's part of them, and each dispatch."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeVar

from pipeline._artifact import Artifact
from pipeline._artifact.manifest import EntryPoint
from pipeline._runtime.device import Device
from pipeline._runtime.dispatch_times import Ceilings, DispatchTime, DispatchTimer
from pipeline._runtime.loading import load
from pipeline._runtime.model import Model
from pipeline._runtime.recorded_call import RecordedCall
from pipeline._runtime.vulkan import HandleScope
from pipeline_errors import InputError

# Is called when a model refuses to repeat a call, as one does whose cache has filled.
Rewind = Callable[[], None]
_Sample = TypeVar("_Sample")


@dataclass(frozen=True)
class Timing:
    """Seconds for one run."""

    minimum: float
    median: float
    runs: int


def rewinder(model: Model) -> Rewind:
    """Gives a function that puts the state back as it is now. It does not wait for the model's lock."""
    return partial(model._write_state, model.state())


def time_calls(
    function: Callable[[], object], seconds: float = 1.0, at_least: int = 5, rewind: Rewind | None = None
) -> Timing:
    def sample() -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    samples = _samples(sample, seconds, at_least, rewind)
    return Timing(min(samples), statistics.median(samples), len(samples))


def device_runner(model: Model, entry: str | None = None) -> Callable[[], None]:
    """Submits an entry point, the first by default, and waits. Its inputs are those of the last call."""

    def run() -> None:
        with _holding(model, entry) as recording:
            recording.run_again()

    return run


def time_device(
    model: Model,
    entry: str | None = None,
    seconds: float = 1.0,
    at_least: int = 5,
    rewind: Rewind | None = None,
) -> Timing:
    """A call without its copies to and from the host."""
    with _holding(model, entry) as recording:
        return time_calls(recording.run_again, seconds, at_least, rewind)


def profile(
    model: Model,
    entry: str | None = None,
    seconds: float = 1.0,
    at_least: int = 3,
    rewind: Rewind | None = None,
) -> list[DispatchTime]:
    """The median time of each dispatch when it runs alone, on the inputs of the last call."""
    samples: dict[int, list[DispatchTime]] = {}
    with dispatch_timer(model, entry) as sample:
        for timed in chain.from_iterable(_samples(sample, seconds, at_least, rewind)):
            samples.setdefault(timed.position, []).append(timed)
    ranked = (sorted(samples[position], key=lambda timed: timed.seconds) for position in sorted(samples))
    return [times[(len(times) - 1) // 2] for times in ranked]


@contextmanager
def dispatch_timer(model: Model, entry: str | None = None) -> Iterator[Callable[[], list[DispatchTime]]]:
    """Gives a function that runs an entry point once, and returns the time of each dispatch that ran."""
    with _holding(model, entry) as recording, closing(HandleScope(recording.recorder.program.gpu)) as scope:
        yield DispatchTimer(recording, scope).sample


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


def _samples(
    take: Callable[[], _Sample], seconds: float, at_least: int, rewind: Rewind | None
) -> list[_Sample]:
    """The first is dropped: a software driver compiles its kernels then."""

    def next_sample() -> _Sample:
        try:
            return take()
        except InputError:
            if rewind is None:
                raise
            rewind()
            return take()

    next_sample()
    return [next_sample() for _ in repeats(seconds, at_least)]


@contextmanager
def _holding(model: Model, entry: str | None) -> Iterator[RecordedCall]:
    with model._locked():
        model._require_open()
        yield model._loaded_entries[_entry(model, entry).name].latest


def _entry(model: Model, name: str | None) -> EntryPoint:
    return model._entry(model.entry_points[0] if name is None else name)
