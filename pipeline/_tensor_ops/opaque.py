"""An op that has no lowering here, left in the IR for a plugin. `pipeline_ir.opaque` describes such ops.

Where nothing could take it later, it is refused at once, so that one error names it with all other causes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.relayout import compact
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.attributes import EFFECTS, PADDED
from pipeline_ir.constants import make_attribute
from pipeline_ir.dtypes import DType, type_name
from pipeline_ir.opaque import WITH_RANGES, opaque_name, plugin_hint, record_elements
from pipeline_ir.sizes import RangeError, is_ranged, padded_shape

ResultType = tuple[Shape, DType]
# Creates an opaque op on these operands, with results of these types.
Builder = Callable[[Sequence[ir.Value], Sequence[ir.Type]], ir.Operation]


@dataclass(frozen=True)
class Claims:
    """What may become of an opaque op after the import."""

    # The ops for which a plugin has a pattern or a kernel.
    names: frozenset[str] = frozenset()
    # Any other may stay too: the IR is what is wanted, or a hook or a pass may do anything to it.
    is_open: bool = False
    # Applies the plugins' patterns to those opaque ops of a module that a function picks. Says if any fired.
    lower: Callable[[ir.Module, Callable[[ir.Operation], bool]], bool] = lambda module, picks: False
    # Builds a plugin's lowering of an op on tensors with ranges, if there is one.
    lower_with_ranges: Callable[[Builder, Sequence[Tensor], Sequence[ResultType]], list[Tensor] | None] = (
        lambda *_: None
    )
    # The names that `admits` has been asked for.
    admitted: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)


_CLAIMS: ContextVar[Claims] = ContextVar("claims")


@contextmanager
def claiming(claims: Claims) -> Iterator[None]:
    """For the length of an import. An error that refuses an unknown op gets a hint at plugins."""
    token = _CLAIMS.set(claims)
    try:
        yield
    except CompileError as error:
        error.args = ("\n".join([str(error), *plugin_hint(claims.refused, claims.names)]),)
        raise
    finally:
        _CLAIMS.reset(token)


def current_claims() -> Claims:
    return _CLAIMS.get(Claims())


def is_claimed(source_name: str) -> bool:
    """Whether a plugin names the op."""
    names = current_claims().names
    return bool(names) and (source_name in names or opaque_name(source_name) in names)


def admits(name: str) -> bool:
    """Whether the opaque op of this name may stay. If not, the caller refuses it."""
    claims = current_claims()
    may_stay = claims.is_open or name in claims.names
    (claims.admitted if may_stay else claims.refused).append(name)
    return may_stay


def opaque(
    name: str,
    operands: Sequence[Tensor | None],
    attributes: Mapping[str, Any],
    results: Sequence[ResultType],
    quant_types: Sequence[ir.Type | None] = (),
) -> list[Tensor]:
    """A pure op, if it has results. An attribute is a number, string, bytes, array, dtype, list or dict.

    `quant_types` are those of the operands that are present and then of the results, where they are codes.
    """
    if not admits(name := opaque_name(name)):
        raise CompileError("it is not supported")
    claims, tensors = current_claims(), [x for x in operands if x is not None]
    absent = [position for position, x in enumerate(operands) if x is None]
    given = {**attributes, "absent_operands": absent or None}
    converted = {key: as_attribute(value) for key, value in given.items() if value is not None}
    dtypes = [*(x.dtype for x in tensors), *(dtype for _, dtype in results)]
    elements = [known or _element(dtype) for dtype, known in zip_longest(dtypes, quant_types)]

    def create(values: Sequence[ir.Value], types: Sequence[ir.Type]) -> ir.Operation:
        op = ir.Operation.create(name, list(types), list(values), converted).operation
        record_elements(op, elements[: len(tensors)], elements[len(tensors) :])
        if not results:
            EFFECTS.set(op, True)
        return op

    if has_range := is_ranged(*(x.shape for x in tensors), *(shape for shape, _ in results)):
        if (
            name in claims.names
            and (lowered := claims.lower_with_ranges(create, tensors, results)) is not None
        ):
            return lowered
        if not claims.is_open:
            raise RangeError(f"it {WITH_RANGES}")
    types = [build.tensor_type(padded_shape(shape), dtype) for shape, dtype in results]
    op = create([compact(x).padded for x in tensors], types)
    if has_range:
        PADDED.set(op, True)
    pairs = zip(op.results, results, strict=True)
    return [Tensor(value, dtype, shape if has_range else None) for value, (shape, dtype) in pairs]


def _element(dtype: DType) -> ir.Type:
    return build.as_type("u" * np.dtype(dtype).name.startswith("u") + type_name(dtype))


def as_attribute(value: Any) -> ir.Attribute:
    match value.item() if isinstance(value, np.generic) else value:
        case ir.Attribute():
            return value
        case None:
            return ir.UnitAttr.get()
        case bool() as flag:
            return ir.BoolAttr.get(flag)
        case int() as number:
            return build.i64_attribute(number)
        case float() as number:
            return ir.FloatAttr.get(ir.F64Type.get(), number)
        case str():
            return ir.StringAttr.get(value)
        case bytes():
            return make_attribute(np.frombuffer(value, np.uint8))
        case np.ndarray():
            return make_attribute(value)
        case np.dtype():
            return ir.TypeAttr.get(_element(value))
        case list() | tuple():
            return ir.ArrayAttr.get(list(map(as_attribute, value)))
        case dict():
            return ir.DictAttr.get({key: as_attribute(item) for key, item in value.items()})
    raise CompileError(f"a plugin cannot be given an argument of the type {type(value).__name__}")
