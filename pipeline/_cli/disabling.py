"""`--disable-feature`, which every command that compiles or opens a device takes."""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Annotated

from typer import Option

_Flag = Annotated[
    list[str] | None,
    Option(
        "--disable-feature",
        metavar="NAME",
        help="Do without a feature from `pipeline devices`, such as cooperative_matrix. It adds to the "
        "variable PIPELINE_DISABLE_FEATURES.",
    ),
]


def with_feature_flag(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(*, disable_feature: Sequence[str] | None, **arguments: object) -> None:
        with _disabling(disable_feature or ()):
            command(**arguments)

    signature = inspect.signature(command)
    flag = inspect.Parameter(
        "disable_feature", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_Flag
    )
    vars(run)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), flag])
    return run


@contextmanager
def _disabling(names: Sequence[str]) -> Iterator[None]:
    """The variable reaches every device and target that a command makes, in its subprocesses too."""
    from pipeline._runtime.disabling import VARIABLE, unwanted_features

    earlier = os.environ.get(VARIABLE, "")
    os.environ[VARIABLE] = ",".join(sorted(unwanted_features(names)))
    try:
        yield
    finally:
        os.environ[VARIABLE] = earlier
