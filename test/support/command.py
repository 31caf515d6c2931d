"""The `pipeline` command, in this process or in one of its own."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache

import typer.main

from pipeline._cli import main
from pipeline._driver.phases import PHASES

_PROGRESS = re.compile(rf"^({'|'.join(phase.activity for phase in PHASES)})(: \d+ of \d+)?\n", re.MULTILINE)
# Typer would build every command again for each call.
typer.main.get_command = cache(typer.main.get_command)


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    def succeeded(self):
        assert self.status == 0, self.stderr
        return self.stdout

    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.succeeded(), parse_constant=refuse)

    def refused(self, *phrases):
        """A short message on standard error that holds each phrase, and nothing else."""
        assert self.status in (1, 2), self
        assert not self.stdout
        assert "Traceback" not in self.stderr and len(self.stderr) < 1500, self.stderr
        for phrase in phrases:
            assert phrase in self.stderr, self.stderr


def command(*arguments):
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    status = 0
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code or 0
    return Outcome(status, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode())


def process(*arguments, python=(), environment=None, **options):
    result = subprocess.run(
        [sys.executable, *python, "-m", "pipeline", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (environment or {}),
        **options,
    )
    return Outcome(result.returncode, result.stdout, without_progress(result.stderr))


def without_progress(stderr):
    """On a busy machine even short work lasts long enough to say how far it has come."""
    return _PROGRESS.sub("", stderr)
