"""Runs the benchmarks on one Vulkan driver, checks every result, and prints Markdown tables."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks import (
    c_runtime,
    divergence,
    generate,
    linear,
    litert,
    machine,
    models,
    overhead,
    quantizers,
    ranges,
    speech,
    variants,
)
from benchmarks.problem import SCHEMES, Linear
from benchmarks.trial import STATISTICS, TrialSettings
from pipeline.runtime import Device
from pipeline_errors import PipelineError

SECTIONS = (
    "linear",
    "models",
    "litert",
    "speech",
    "generate",
    "divergence",
    "ranges",
    "grids",
    "indices",
    "overhead",
    "c",
    "quantizers",
)


def _shape(text: str) -> tuple[int, int, int]:
    m, k, n = map(int, text.lower().split("x"))
    return m, k, n


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default all"
    )
    parser.add_argument(
        "--driver", type=Path, metavar="ICD.json", help="the one driver that every engine sees"
    )
    parser.add_argument(
        "--shape", type=_shape, action="append", metavar="MxKxN", help="instead of the usual four"
    )
    parser.add_argument("--scheme", choices=SCHEMES, action="append", help="instead of all three")
    parser.add_argument(
        "--tflite", type=Path, action="append", metavar="FILE", help="instead of the usual three"
    )
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each engine")
    parser.add_argument(
        "--statistic",
        choices=STATISTICS,
        default="median",
        help="of wall time; or CPU time, on a busy machine",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    quantizers.add_arguments(parser)
    arguments = parser.parse_args()
    for name in arguments.sections:
        if name not in SECTIONS:
            parser.error(f"the sections are {', '.join(SECTIONS)}, not {name}")
    return arguments


def main() -> int:
    arguments = _parse_arguments()
    if arguments.driver:
        os.environ["VK_ICD_FILENAMES"] = os.environ["VK_DRIVER_FILES"] = str(arguments.driver.resolve())
    # Idle BLAS threads spin, which would take a core from a software driver.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    device = Device().info
    settings = TrialSettings(device.kind == "software", arguments.seconds, arguments.statistic)
    shapes, schemes = arguments.shape or linear.SHAPES, arguments.scheme or SCHEMES
    sections = {
        "linear": lambda: linear.run([Linear.of(scheme, *s) for scheme in schemes for s in shapes], settings),
        "models": lambda: models.run(settings),
        "litert": lambda: litert.run(arguments.tflite or (), settings),
        "speech": lambda: speech.run(settings),
        "generate": lambda: generate.run(settings),
        "divergence": divergence.run,
        "ranges": lambda: ranges.run(settings),
        "grids": lambda: variants.grids(arguments.shape or variants.RAGGED_SHAPES, settings),
        "indices": lambda: variants.indices(arguments.shape or variants.SMALL_SHAPES, settings),
        "overhead": lambda: overhead.run(settings),
        "c": c_runtime.run,
        "quantizers": lambda: quantizers.run(arguments, settings),
    }
    heading = {"machine": machine.describe(device), "statistic": settings.statistic}
    print(f"{heading['machine']}. Statistic: {settings.statistic}.\n")
    tables = {}
    for name in arguments.sections or SECTIONS:
        tables[name] = sections[name]()
        print(tables[name].markdown() + "\n", flush=True)
        if arguments.json:
            results = heading | {name: asdict(table) for name, table in tables.items()}
            arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    return int(any(table.failed for table in tables.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except PipelineError as error:
        sys.exit(f"error: {error}")
