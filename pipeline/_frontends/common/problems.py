"""What cannot compile, gathered over the whole model so that one error names it all."""

from collections.abc import Iterable

from pipeline_errors import CompileError, ModelError


class MalformedError(ModelError):
    """The file is damaged, whatever inputs it is given and whichever branches they take."""


class UnknownValueError(Exception):
    """A value comes from a node that was refused, and not even its shape is known."""


class Problems:
    def __init__(self) -> None:
        # By op and cause: the first error, and every place that has one like it.
        self._found: dict[tuple[str, str], tuple[CompileError, dict[str, None]]] = {}

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, op: str, input_names: Iterable[str], place: str, error: CompileError) -> None:
        cause = str(error)
        for name in input_names:
            cause = cause.replace(f"'{name}'", "")
        self._found.setdefault((op, cause), (error, {}))[1][place] = None

    def as_error(self) -> CompileError:
        """One error that lists them all. It has the first one's class."""
        lines = [
            f"{first}: {error}" + (f" (and {len(others)} more)" if others else "")
            for error, (first, *others) in self._found.values()
        ]
        first_error, _ = next(iter(self._found.values()))
        return type(first_error)("\n".join(lines))
