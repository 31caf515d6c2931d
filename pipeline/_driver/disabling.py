"""Leaving passes out, by name."""

from collections.abc import Sequence
from dataclasses import replace

from dialect_passes import DEFAULT_PASSES
from pipeline._driver.options import Options
from pipeline_errors import UsageError


def without_passes(options: Options, names: Sequence[str]) -> Options:
    """Each name is one of the default rewrites, or an optional pass of the back end."""
    names = [names] if isinstance(names, str) else names
    rewrites = list(dict.fromkeys(rewrite.name for rewrite in DEFAULT_PASSES))
    if in_back_end := [name for name in names if name not in rewrites]:
        _check_optional(in_back_end, rewrites)
    passes = [rewrite for rewrite in options.passes if rewrite.name not in names]
    return replace(options, passes=passes, disabled=frozenset(in_back_end))


def _check_optional(names: Sequence[str], rewrites: Sequence[str]) -> None:
    from pipeline_kernels import BACKEND_PASSES

    is_optional = {backend_pass.name: backend_pass.is_optional for backend_pass in BACKEND_PASSES}
    valid = ", ".join([*rewrites, *filter(is_optional.get, is_optional)])
    for name in (name for name in names if not is_optional.get(name)):
        problem = (
            f"later passes need {name}" if name in is_optional else f"there is no pass named {name!r} here"
        )
        raise UsageError(f"{problem}. Choose from {valid}")
