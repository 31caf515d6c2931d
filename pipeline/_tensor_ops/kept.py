"""`--keep`: which ops it names, and the markers between which such an op is built.

Which of an op's results are used is known only when the model is built. So the op is built in place, and
`_frontends/common/outlining.py` then moves what lies between its markers into a private function.
If a plugin knows the op, it is not built at all, and stays opaque.
"""

import difflib
import functools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

from torch_mlir import ir

from pipeline._tensor_ops.opaque import is_claimed
from pipeline_errors import CompileError, UsageError

START, END = "pending.keep", "pending.end_keep"

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
# The names of the `keepable` tensor ops. A model need not have these.
_IN_ANY_FORMAT = ("embedding_bag_4bit_unpack", "embedding_bag_byte_unpack", "layer_norm", "softmax")


class UnmatchedKeepError(UsageError):
    def __init__(self, message: str, matched: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.matched = matched


@dataclass(frozen=True)
class _Request:
    # By their plain spellings.
    names: dict[str, str] = field(default_factory=dict)
    matched: set[str] = field(default_factory=set)
    # The model's ops.
    seen: set[str] = field(default_factory=set)


_REQUEST: ContextVar[_Request | None] = ContextVar("kept", default=None)


@contextmanager
def keeping(names: Sequence[str]) -> Iterator[None]:
    """Around an import. At its end, each name must have matched an op."""
    names = (names,) if isinstance(names, str) else names
    if not all(isinstance(name, str) and _plain(name) for name in names):
        raise UsageError(f"the ops to keep go by their names, and not by {names!r}")
    request = _Request({_plain(name): name for name in names})
    token = _REQUEST.set(request if names else None)
    try:
        yield
    finally:
        _REQUEST.reset(token)
    if request.seen:
        _check_matches(request)


def _check_matches(request: _Request) -> None:
    unmatched = [name for key, name in request.names.items() if key not in request.matched]
    if unknown := [name for name in unmatched if name not in _IN_ANY_FORMAT]:
        by_key = {key: op for op in sorted(request.seen) for key in _spellings(op)}
        near = difflib.get_close_matches(_plain(unknown[0]).rpartition(".")[2], by_key, n=1, cutoff=0.75)
        raise UnmatchedKeepError(
            f"cannot keep {', '.join(map(repr, unknown))}: the model has no such op. "
            + (f"Did you mean {by_key[near[0]]}? " if near else "")
            + f"It has {', '.join(sorted(request.seen)):.1500}. "
            + f"These names serve for every format: {', '.join(_IN_ANY_FORMAT)}",
            [name for name in request.names.values() if name not in unmatched],
        )
    if unmatched:
        warnings.warn(f"the model has no {' or '.join(unmatched)} to keep", stacklevel=1)


def _plain(name: str) -> str:
    """Case, underscores and PyTorch's prefixes do not count: `torch.ops.aten._softmax` is `aten.softmax`."""
    name = re.sub(
        r"^(torch\.(ops\.|nn\.(functional\.)?)?|ai\.onnx\.|tfl\.)|\.default$", "", name.replace("::", ".")
    )
    return re.sub(r"[_-]", "", name.lower())


@functools.cache
def _spellings(op: str, overload: str = "") -> tuple[str, ...]:
    """With or without its namespace and overload. PyTorch's `native_layer_norm` is a `layer_norm` too."""
    namespace, _, base = _plain(op).rpartition(".")
    bases = dict.fromkeys([base, re.sub("^(native|safe)", "", base)])
    names = [name for base in bases for name in (f"{namespace}.{base}", base)]
    return (*names, *(f"{name}.{_plain(overload)}" for name in names if overload))


def is_keeping() -> bool:
    return _REQUEST.get() is not None


def kept_as(op: str, overload: str = "") -> str | None:
    """The user's name for an op of the model, such as `aten.gelu` or `onnx.Gelu`, if it is to be kept."""
    if (request := _REQUEST.get()) is None:
        return None
    request.seen.add(op)
    request.matched.update(keys := [key for key in _spellings(op, overload) if key in request.names])
    return request.names[keys[0]] if keys else None


def is_for_plugin(op: str, overload: str = "") -> bool:
    """Whether an op stays opaque, though we may have a lowering."""
    return is_keeping() and is_claimed(op) and kept_as(op, overload) is not None


def start_marker(name: str, group: int | None = None) -> None:
    """Stretches of one group that follow each other are one op."""
    attributes = {"name": ir.StringAttr.get(re.sub(r"[^\w.]+", ".", name))}
    ir.Operation.create(
        START, attributes=attributes | ({} if group is None else {"group": ir.StringAttr.get(str(group))})
    )


@contextmanager
def marked(name: str | None, group: int | None = None) -> Iterator[None]:
    """What is built inside is one kept op, if there is a name."""
    if name:
        start_marker(name, group)
    try:
        yield
    finally:
        if name:
            ir.Operation.create(END)


def keep_or_lower(op: str, lower: Callable[[], _Result], leave_opaque: Callable[[], _Result]) -> _Result:
    """Builds an op as `--keep` asks. A plugin that knows the op also gets the forms that we refuse."""
    if is_for_plugin(op):
        return leave_opaque()
    try:
        with marked(kept_as(op)):
            return lower()
    except CompileError:
        if not is_claimed(op):
            raise
    return leave_opaque()


def keepable(name: str) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Lets `--keep` find a tensor op under this name, whichever op of a model calls it."""

    def decorate(op: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(op)
        def build(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
            with marked(kept_as(name)):
                return op(*arguments, **options)

        return build

    return decorate
