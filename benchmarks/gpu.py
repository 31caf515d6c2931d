"""Checks the kernels on a GPU, and measures the linear against the GPU's own ceilings.

With --write it compiles a bundle instead. --run takes that bundle, and needs no compiler.
"""

import argparse
import importlib.util
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.table import Row, Table, ratio
from pipeline._runtime.measure import repeats, time_calls
from pipeline._tools.tuning.agreement import disagreement
from pipeline._tools.tuning.bundle import read_bundle, write_bundle
from pipeline._tools.tuning.case import Case, fill
from pipeline._tools.tuning.contest import contestant
from pipeline.runtime import Device, DeviceInfo
from pipeline_errors import PipelineError


def run_case(case: Case, device: Device, seconds: float, checks: Table) -> list[float]:
    """The least time of each candidate whose result is right. Adds the case's row to `checks`."""
    print(f"Running {case.name}", file=sys.stderr)
    times, expected = [], None
    for candidate in case.candidates:
        artifact = candidate.build()
        (entry,) = artifact.manifest.entry_points
        with contestant(artifact, fill(case.inputs, entry.inputs), device) as (results, stopwatch):
            if expected is None:
                expected = fill(case.expected, entry.outputs) if case.expected else results
            if failure := disagreement(results, expected, case.tolerance):
                checks.failed = True
                checks.notes.append(f"{case.name} with {candidate.config or 'the default'}: {failure}")
            else:
                times.append(min(stopwatch() for _ in repeats(seconds, 5 if seconds else 1)))
    checks.rows.append({"case": case.name, "variants": len(case.candidates), "right": len(times)})
    return times


def run(cases: Sequence[Case], device: Device, seconds: float) -> list[Table]:
    checks, speeds = Table("Results"), Table("The linear, on the device")
    ceilings = {}
    for case in cases:
        kind, _, name = case.name.partition(" ")
        times = run_case(case, device, seconds if kind in ("ceiling", "speed") else 0, checks)
        dispatches = case.candidates[0].build().manifest.entry_points[0].dispatches
        timed = [dispatch for dispatch in dispatches if dispatch.problem] or dispatches
        flops, moved = (
            sum(dispatch.flops for dispatch in timed),
            sum(dispatch.bytes_moved for dispatch in timed),
        )
        if kind == "ceiling":
            ceilings[name] = (flops if name == "fma" else moved) / times[0] / 1e9
        elif kind == "speed":
            int_mm = (
                _int_mm_seconds(round((flops / 2) ** (1 / 3)), seconds) if name.startswith("w8a8") else None
            )
            for label, best in (("default", times[0]), ("tuned", min(times))):
                row: Row = {"linear": name, "configuration": label, "ms": 1e3 * best}
                row |= {"GFLOP/s": flops / best / 1e9, "GB/s": moved / best / 1e9}
                row |= {"% of bandwidth": 100 * moved / best / 1e9 / ceilings["bandwidth"]}
                speeds.rows.append(row | {"% of torch._int_mm": ratio(int_mm, best / 100)})
    speeds.notes.append(
        f"Ceilings: {ceilings['fma']:,.0f} GFLOP/s of f32 FMA, {ceilings['bandwidth']:,.1f} GB/s."
    )
    speeds.notes.append("torch._int_mm is timed only where PyTorch sees a CUDA or ROCm device.")
    return [checks, speeds]


def _int_mm_seconds(size: int, seconds: float) -> float | None:
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    left, right = torch.randint(-127, 128, (2, size, size), dtype=torch.int8, device="cuda")
    calls = 20

    def burst() -> None:
        for _ in range(calls):
            # cuBLAS is at its fastest with the right operand transposed.
            torch._int_mm(left, right.T)
        torch.cuda.synchronize()

    return time_calls(burst, seconds).minimum / calls


def _write(path: Path, target: str | DeviceInfo, size: int) -> None:
    from benchmarks.gpu_cases import all_cases

    cases = all_cases(target, size)
    kept = write_bundle(
        cases, path, lambda done, total: print(f"Compiled {done} of {total}", end="\r", file=sys.stderr)
    )
    print(
        f"The bundle holds {kept} of {sum(len(case.candidates) for case in cases)} programs.", file=sys.stderr
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", type=Path, metavar="BUNDLE")
    mode.add_argument("--run", type=Path, metavar="BUNDLE")
    parser.add_argument("--target", default="auto", help="for --write: a profile, or the device's JSON")
    parser.add_argument("--device", help="an index or part of a name; by default the best")
    parser.add_argument(
        "--size", type=int, default=16384, help="K and N at M=1. W8A8 is a cube of a quarter of it"
    )
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to time each kernel")
    arguments = parser.parse_args()
    if arguments.write:
        _write(arguments.write, arguments.target, arguments.size)
        return 0
    device = Device(arguments.device)
    with tempfile.TemporaryDirectory() as scratch:
        path = arguments.run or Path(scratch, "gpu.vkb")
        if not arguments.run:
            _write(path, device.info, arguments.size)
        tables = run(read_bundle(path), device, arguments.seconds)
    print(f"{device.info.name}, {device.info.driver}", *(table.markdown() for table in tables), sep="\n\n")
    return int(any(table.failed for table in tables))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except PipelineError as error:
        sys.exit(f"error: {error}")
