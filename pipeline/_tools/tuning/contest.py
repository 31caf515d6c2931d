"""Timing a candidate against the default. Runs alternate, so that both meet the same load and clocks."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipeline._artifact import Artifact
from pipeline._runtime.arrays import Array
from pipeline._runtime.base_model import as_list
from pipeline._runtime.measure import device_runner, dispatch_timer, repeats
from pipeline.runtime import Device, load

# A candidate is dropped if the default's best time is under this share of its own.
_HOPELESS = 0.6
_RUNS_BEFORE_GIVING_UP = 3
_LEAST_SHARE_OF_WINS = 0.75

Stopwatch = Callable[[], float]


@contextmanager
def contestant(
    artifact: Artifact, inputs: list[Array], device: Device
) -> Iterator[tuple[list[Array], Stopwatch]]:
    """Runs a program once. Gives its results, and a function that times one more run of its tuned kernels."""
    (entry,) = artifact.manifest.entry_points
    with load(artifact, device, cache=False) as model:
        results = as_list(model(*inputs))
        if not device._gpu.adapter.timestamp_bits:
            yield results, _wall_clock(device_runner(model))
            return
        # The other dispatches only convert operands to the layouts that they have inside the model.
        everything = range(len(entry.dispatches))
        tuned = {position for position in everything if entry.dispatches[position].problem} or everything
        with dispatch_timer(model) as sample:
            yield results, lambda: sum(timed.seconds for timed in sample() if timed.position in tuned)


def speedup(default: Stopwatch, candidate: Stopwatch, seconds: float, at_least: int) -> float:
    """The lesser of the gains in best and in median time, and at most 1 unless it wins most of the runs."""
    defaults, candidates = [], []
    for _ in repeats(seconds, at_least):
        defaults.append(default())
        candidates.append(candidate())
        if len(defaults) >= _RUNS_BEFORE_GIVING_UP and min(defaults) < _HOPELESS * min(candidates):
            break
    gain = min(min(defaults) / min(candidates), statistics.median(defaults) / statistics.median(candidates))
    wins = sum(ours < theirs for ours, theirs in zip(candidates, defaults, strict=True))
    return gain if wins >= _LEAST_SHARE_OF_WINS * len(defaults) else min(gain, 1.0)


def _wall_clock(run: Callable[[], None]) -> Stopwatch:
    def stopwatch() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    return stopwatch
