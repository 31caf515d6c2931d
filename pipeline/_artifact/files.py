"""Failures to read or write one of our files, as errors that name it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline_errors import ArtifactError


@contextmanager
def naming_failures(action: str, path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArtifactError(f"cannot {action} {path}: {error.strerror or error}") from None
    except ArtifactError as error:
        raise ArtifactError(f"cannot {action} {path}: {error}") from None
