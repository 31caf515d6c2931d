"""PyTorch's failures as our errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pickle import UnpicklingError
from traceback import walk_tb

from torch._export.verifier import SpecViolationError
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from pipeline._frontends.pytorch.locations import place_in_model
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
    SyntaxError,
    TypeError,
    UnpicklingError,
    ValueError,
)
_NEEDS_DATA = (
    "Python needs a value that depends on the data. In place of `if`, use torch.cond or torch.where, and in "
    "place of `while`, torch.while_loop. For len(x), write x.shape[0], and for int(x), x.item(). State what "
    "always holds with torch._check"
)


@contextmanager
def reported_as(kind: type[PipelineError], what: str) -> Iterator[None]:
    try:
        yield
    except GuardOnDataDependentSymNode as error:
        raise kind(
            f"{what}: {place_in_model(reversed([*walk_tb(error.__traceback__)]))}{_NEEDS_DATA}"
        ) from error
    except FAILURES as error:
        first_line = str(error).strip().partition("\n")[0]
        raise kind(f"{what}: {first_line[:400] or type(error).__name__}") from error
