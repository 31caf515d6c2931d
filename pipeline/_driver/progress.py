"""Progress on standard error: a bar on a terminal, and elsewhere a line now and then."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_LOOKS = 10, 0.5


@contextmanager
def reporter(
    progress: bool | Callable[[str, int, int], None] | None,
) -> Iterator[Callable[[str, int, int], None]]:
    """The function that the `progress` argument of a public function stands for."""
    if progress and not callable(progress):
        with showing_progress() as show:
            yield show
    else:
        yield progress or (lambda activity, done, total: None)


@contextmanager
def showing_progress() -> Iterator[Callable[[str, int, int], None]]:
    if not sys.stderr.isatty():
        with _OccasionalLines() as lines:
            yield lines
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
    """Says nothing during short work. A thread speaks for work that reports nothing for long."""

    def __init__(self) -> None:
        self._start = self._last = time.monotonic()
        self._state = ""
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._watcher.start()
        return self

    def __exit__(self, *details: object) -> None:
        self._ended.set()
        self._watcher.join()

    def __call__(self, activity: str, done: int, total: int) -> None:
        self._state = f"{activity}: {done} of {total}" if total else activity
        self._speak_if_due()

    def _watch(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN_LOOKS):
            self._speak_if_due()

    def _speak_if_due(self) -> None:
        with self._lock:
            if self._state and (now := time.monotonic()) - self._last >= _SECONDS_BETWEEN_LINES:
                self._last = now
                print(f"{self._state} ({now - self._start:.0f} s)", file=sys.stderr, flush=True)
