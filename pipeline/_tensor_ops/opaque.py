"""An op that has no lowering here, left in the IR for a plugin. `pipeline_ir.opaque` describes such ops.

Where nothing could take it later, it is refused at once, so that one error names it with all other causes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.relayout import compact
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.attributes import PADDED
from pipeline_ir.constants import make_attribute
from pipeline_ir.dtypes import DType, type_name
from pipeline_ir.opaque import opaque_name, plugin_hint, record_elements
from pipeline_ir.sizes import is_ranged, padded_shape


@dataclass(frozen=True)
class Claims:
    """What may become of an opaque op after the import."""

    # The ops for which a plugin has a pattern or a kernel.
    names: frozenset[str] = frozenset()
    # Any other may stay too: the IR is what is wanted, or a hook or a pass may do anything to it.
    is_open: bool = False
    # Applies the plugins' patterns to those opaque ops of a module that a function picks. Says if any fired.
    lower: Callable[[ir.Module, Callable[[ir.Operation], bool]], bool] = lambda module, picks: False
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
    return opaque_name(source_name) in current_claims().names


def admits(name: str) -> bool:
    """Whether the opaque op of this name may stay. If not, the caller refuses it."""
    claims = current_claims()
    may_stay = claims.is_open or name in claims.names
    (claims.admitted if may_stay else claims.refused).append(name)
    return may_stay


def opaque(
    name: str,
    operands: Sequence[Tensor],
    attributes: Mapping[str, Any],
    results: Sequence[tuple[Shape, DType]],
) -> list[Tensor]:
    """A pure op. An attribute is a number, string, bytes, array, dtype, or a list or dict of those."""
    if not admits(name := opaque_name(name)):
        raise CompileError("it is not supported")
    types = [build.tensor_type(padded_shape(shape), dtype) for shape, dtype in results]
    converted = {key: as_attribute(value) for key, value in attributes.items() if value is not None}
    op = ir.Operation.create(name, types, [compact(x).padded for x in operands], converted).operation
    record_elements(op, [_element(x.dtype) for x in operands], [_element(dtype) for _, dtype in results])
    if is_ranged(*(x.shape for x in operands), *(shape for shape, _ in results)):
        PADDED.set(op, True)
    return [Tensor(value, dtype, shape) for value, (shape, dtype) in zip(op.results, results, strict=True)]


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
