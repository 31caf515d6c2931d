"""Compiles our kernels with real GPUs' drivers. Fails on a missed goal, a spill or a rejected shader."""

import argparse
import multiprocessing
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.drivers import goals, mesa
from benchmarks.drivers.chips import CHIPS, Chip
from benchmarks.drivers.jobs import Job
from benchmarks.drivers.models import MODELS, model_file
from benchmarks.drivers.reports import driver_version
from pipeline_errors import PipelineError

# These are also compiled for the chip's name and for its profile.
_ON_EVERY_TARGET = ("w8a8", "depthwise")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drivers", description=__doc__)
    parser.add_argument("artifacts", nargs="*", type=Path, metavar="FILE.vkm", help="instead of the models")
    parser.add_argument("--device", action="append", choices=CHIPS, help="instead of all; may be repeated")
    parser.add_argument("--model", action="append", choices=MODELS, help="instead of all; may be repeated")
    parser.add_argument("--target", action="append", help="instead of `auto`, the device itself; likewise")
    parser.add_argument(
        "--kernel", type=re.compile, default="", metavar="REGEX", help="only those whose kind and sizes match"
    )
    parser.add_argument("--opcodes", action="store_true", help="add the commonest opcodes of each hot loop")
    parser.add_argument("--goals", action="store_true", help="leave out the tables of kernels")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    arguments = parser.parse_args()
    if arguments.artifacts and (arguments.model or arguments.target or not arguments.device):
        parser.error("an artifact needs --device, and takes no --model or --target")
    if arguments.jobs < 1:
        parser.error("--jobs is at least 1")
    return arguments


def _jobs(chips: list[Chip], arguments: argparse.Namespace) -> Iterator[Job]:
    for chip in chips:
        for model in arguments.artifacts or arguments.model or MODELS:
            named = [chip.name, chip.profile] if model in _ON_EVERY_TARGET else []
            for target in arguments.target or ["auto", *named]:
                yield Job(model, chip, target, arguments.kernel, not arguments.goals, arguments.opcodes)


def main() -> int:
    arguments = _parse_arguments()
    chips = [CHIPS[name] for name in arguments.device or CHIPS]
    for chip in chips:
        mesa.install(chip.driver.architecture)
    print(f"Drivers: {', '.join(dict.fromkeys(map(driver_version, chips)))}.\n")
    jobs, outcomes = list(_jobs(chips, arguments)), []
    for model in dict.fromkeys(job.model for job in jobs if isinstance(job.model, str)):
        model_file(model)
    # A fork would inherit the threads of whatever built the models.
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for outcome, table in (pool.map if arguments.jobs > 1 else map)(Job.run, jobs):
            outcomes.append(outcome)
            if table:
                print(table.markdown() + "\n", flush=True)
    summary = list(goals.tables(outcomes))
    print("\n\n".join(table.markdown() for table in summary))
    return int(any(table.failed for table in summary))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (PipelineError, mesa.SetupError) as error:
        sys.exit(f"error: {error}")
