"""What a run of the tuner has to tell."""

import json
from collections.abc import Iterator
from pathlib import Path

from pipeline._tools.tuning.tuner import Tuner


def summary(tuner: Tuner, path: Path) -> Iterator[str]:
    for result in tuner.results.values():
        if result.winner:
            yield f"{result.problem}: {result.speedup:.2f}x with {json.dumps(result.winner)}"
        else:
            yield f"{result.problem}: {'the default stays' if result.trials else 'no candidate was tried'}"
        for trial in result.trials:
            if trial.failure:
                yield f"  rejected {json.dumps(trial.config)}: {trial.failure}"
    if not tuner.total:
        yield "There is nothing to tune."
    elif tuner.untried:
        yield f"{tuner.untried} of {tuner.total} candidates are left. Run this again to go on from {path}."
    else:
        yield f"All {tuner.total} candidates are in {path}. Compile again to use the winners."
