"""Our quantizer beside ONNX Runtime's and torchao, on the same pretrained models and real data."""

import argparse
import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.linear import OURS
from benchmarks.quantizers.report import better_peer, report
from benchmarks.quantizers.results import MODELS, PEERS, PLAIN, SCHEMES, TIMED, Results, bounded
from benchmarks.table import Table
from benchmarks.trial import TrialSettings

_FOLDER = Path(__file__).resolve().parents[2] / "build/quantizers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("quantizers", "The table also has what earlier runs measured.")
    group.add_argument("--model", choices=MODELS, action="append", help="instead of all four")
    group.add_argument("--quantize", choices=SCHEMES, action="append", help="instead of all six")
    group.add_argument("--no-search", action="store_true", help="leave out the runs with --max-error")
    group.add_argument("--resume", action="store_true", help="keep our own earlier results too")


def run(arguments: argparse.Namespace, settings: TrialSettings) -> Table:
    _FOLDER.mkdir(parents=True, exist_ok=True)
    # The peers narrate their work.
    logging.disable(logging.WARNING)
    with redirect_stdout(sys.stderr):
        for model in arguments.model or MODELS:
            _measure(model, arguments, settings)
    return report({model: _results(model) for model in MODELS})


def _results(model: str) -> Results:
    """A file each, so that two models can be measured at once."""
    return Results(_FOLDER / f"{model}.json")


def _measure(model: str, arguments: argparse.Namespace, settings: TrialSettings) -> None:
    from benchmarks.quantizers import ao, ort, ours
    from benchmarks.quantizers.subjects import SUBJECTS

    subject, results, schemes = SUBJECTS[model], _results(model), arguments.quantize or SCHEMES
    for peer, attempts in zip(PEERS, (ort.attempts, ao.attempts), strict=True):
        for attempt in attempts(subject):
            if attempt.scheme in schemes and attempt.settings not in results.of(peer, attempt.scheme):
                results.add(subject.result(peer, attempt))

    commands = ours.Commands(subject, _FOLDER)
    for scheme in schemes:
        kept = results.of(OURS, scheme) if arguments.resume else {}
        if PLAIN not in kept:
            results.add(commands.plain(scheme))
        if scheme == "w8a8-static" and not subject.is_transformer and TIMED not in kept:
            results.add(commands.timed(settings))
        rival = better_peer(results.of(OURS, scheme)[PLAIN], results)
        if rival and not arguments.no_search and bounded(rival.error) not in kept:
            results.add(commands.searched(scheme, rival.error))
