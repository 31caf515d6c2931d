"""PyTorch's failures as our errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pickle import UnpicklingError

from torch._export.verifier import SpecViolationError

from pipeline_errors import PipelineError

# Torch has no base class for its errors, and tracing raises whatever the model's own code does.
FAILURES = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    EOFError,
    ImportError,
    LookupError,
    RuntimeError,
    SpecViolationError,
    TypeError,
    UnpicklingError,
    ValueError,
)


@contextmanager
def reported_as(kind: type[PipelineError], what: str) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        first_line = str(error).strip().partition("\n")[0]
        raise kind(f"{what}: {first_line[:400] or type(error).__name__}") from error
