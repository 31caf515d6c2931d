"""`pipeline tune BUNDLE` for a device that has only numpy and the Vulkan binding."""

import argparse
import math
import sys
from pathlib import Path

from pipeline._runtime.tuning_file import default_path
from pipeline._tools.tuning.bundle import read_bundle
from pipeline._tools.tuning.summary import summary
from pipeline._tools.tuning.tuner import Tuner
from pipeline.runtime import Device
from pipeline_errors import PipelineError


def _show_progress(done: int, total: int) -> None:
    print(f"Timed {done} of {total} candidates", end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m pipeline.runtime", description=__doc__)
    parser.add_argument("bundle", type=Path, help="what `pipeline compile --tuning-bundle` wrote")
    parser.add_argument("-o", "--output", type=Path, default=default_path(), help="the tuning file to extend")
    parser.add_argument("--device", help="an index or part of a name; by default the best")
    parser.add_argument("--budget", type=float, default=math.inf, metavar="SECONDS", help="when to stop")
    arguments = parser.parse_args()
    try:
        tuner = Tuner(
            read_bundle(arguments.bundle), Device(arguments.device), arguments.output, _show_progress
        )
        tuner.run(arguments.budget)
    except PipelineError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run this again to resume.")
    print("", *summary(tuner, arguments.output), sep="\n")


if __name__ == "__main__":
    main()
