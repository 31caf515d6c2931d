"""Progress on standard error: a bar on a terminal, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipeline._cli.output import say

_SECONDS_BETWEEN_LINES = 20


@contextmanager
def showing_progress() -> Iterator[Callable[[str, int, int], None]]:
    if not sys.stderr.isatty():
        yield _OccasionalLines()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:

        def update(activity: str, done: int, total: int) -> None:
            if not bar.tasks or (bar.tasks[0].description, bar.tasks[0].total) != (activity, total or None):
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(activity, total=total or None)
            bar.update(bar.task_ids[0], completed=done)

        yield update


class _OccasionalLines:
    """Says nothing during short work."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, activity: str, done: int, total: int) -> None:
        if time.monotonic() - self._last >= _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            say(f"{activity}: {done} of {total}" if total else activity, sys.stderr)
