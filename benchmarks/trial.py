"""Timing one engine on one job, host to host, in a process of its own and with its result checked."""

import math
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection

import numpy as np

from benchmarks.problem import Array
from pipeline._runtime.measure import repeats, time_calls

Run = Callable[[], Array]

STATISTICS = ("median", "minimum", "cpu")

# A software driver works on threads of its own. An engine that keeps the work has fallen back to the CPU.
_LEAST_DRIVER_SHARE = 0.2


class FallbackError(Exception):
    """An engine will not run a job on the device alone."""


@dataclass(frozen=True)
class TrialSettings:
    """`statistic` is the figure to compare: the median or least wall time, or the CPU time of all threads."""

    is_software: bool
    seconds: float = 1.0
    statistic: str = "median"
    timeout: float | None = 300.0


@dataclass(frozen=True)
class Engine:
    """`prepare` loads the job, and returns the call to time. Its relative L2 error must be in `tolerance`."""

    name: str
    prepare: Callable[[], Run]
    tolerance: float
    uses_vulkan: bool = True


@dataclass(frozen=True)
class Outcome:
    """Either a time, or the reason why there is none."""

    milliseconds: float | None = None
    error: float | None = None
    failure: str = ""


def relative_error(result: Array, expected: Array) -> float:
    difference = np.asarray(result, np.float64).reshape(expected.shape) - expected
    return float(np.linalg.norm(difference) / np.linalg.norm(expected))


def take_turns(calls: Sequence[Callable[[], object]], settings: TrialSettings) -> list[float]:
    """The milliseconds of each of our own calls, which alternate so that they meet the same load."""
    clock = time.process_time if settings.statistic == "cpu" else time.perf_counter
    samples: list[list[float]] = [[] for _ in calls]
    for _ in repeats(settings.seconds, 5):
        for call, times in zip(calls, samples, strict=True):
            start = clock()
            call()
            times.append(1e3 * (clock() - start))
    return [min(times) if settings.statistic == "minimum" else statistics.median(times) for times in samples]


def fastest(
    job: str, engines: Iterable[Engine], expected: Array, settings: TrialSettings
) -> dict[str, Outcome]:
    """The best outcome among the engines of each name."""
    best: dict[str, Outcome] = {}
    for engine in engines:
        outcome = measure(engine, expected, settings)
        print(f"{job}, {engine.name}: {outcome.failure or f'{outcome.milliseconds:.3f} ms'}", file=sys.stderr)
        candidates = (best.get(engine.name, outcome), outcome)
        best[engine.name] = min(candidates, key=lambda candidate: candidate.milliseconds or math.inf)
    return best


def measure(engine: Engine, expected: Array, settings: TrialSettings) -> Outcome:
    """Engines do not share a process: each brings its own Vulkan loader, and a peer may crash or hang."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_report, args=(sender, engine, expected, settings))
    child.start()
    sender.close()
    try:
        if not receiver.poll(settings.timeout):
            return Outcome(failure=f"no result in {settings.timeout:g} s")
        outcome: Outcome = receiver.recv()
    except EOFError:
        child.join()
        outcome = Outcome(failure=f"crashed with status {child.exitcode}")
    finally:
        child.kill()
        child.join()
    return outcome


def _report(sender: Connection, engine: Engine, expected: Array, settings: TrialSettings) -> None:
    # Peers log to both streams.
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    try:
        sender.send(_check_and_time(engine, expected, settings))
    except FallbackError:
        sender.send(Outcome(failure="refused, since it would fall back to the CPU"))
    except Exception as error:  # noqa: BLE001 - whatever an engine raises is its outcome
        sender.send(Outcome(failure=f"{type(error).__name__}: {error}".splitlines()[0][:300]))


def _check_and_time(engine: Engine, expected: Array, settings: TrialSettings) -> Outcome:
    run = engine.prepare()
    run()
    error = relative_error(run(), expected)
    if not error <= engine.tolerance:
        return Outcome(error=error, failure=f"wrong result: relative error {error:.2g}")
    thread_start, process_start = time.thread_time(), time.process_time()
    timing = time_calls(run, settings.seconds)
    all_threads, this_thread = time.process_time() - process_start, time.thread_time() - thread_start
    if settings.is_software and engine.uses_vulkan and this_thread > (1 - _LEAST_DRIVER_SHARE) * all_threads:
        return Outcome(error=error, failure="fell back to the CPU")
    figures = {"median": timing.median, "minimum": timing.minimum, "cpu": all_threads / (timing.runs + 1)}
    return Outcome(1e3 * figures[settings.statistic], error)
