"""Reductions, scans and sorts."""

from collections.abc import Sequence

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.lines import Combine
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.reductions import mean, position_of, reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import log_add_exp
from pipeline._tensor_ops.scan import scan
from pipeline._tensor_ops.sort import sort
from pipeline._tensor_ops.tensor import Tensor


def axes_of(call: Call) -> Sequence[int]:
    dim = call.get("dim")
    if dim == [] and call.name in ("all", "any"):
        return []
    return [dim] if isinstance(dim, int) else sorted(dim or range(call[0].rank))


def _reduction(combine: str) -> Lowering:
    return lambda call: reduction(combine, call[0], axes_of(call))


def _extreme_values(call: Call) -> Tensor:
    for size in (call[0].shape[axis] for axis in axes_of(call)):
        require_at_most(1, size, f"an empty axis has no {call.name}")
    return reduction(call.name[-3:], call[0], axes_of(call))


def _test(combine: str) -> Lowering:
    return lambda call: cast(reduction(combine, cast(call[0], np.bool_), axes_of(call)), call.dtype)


def _position(call: Call) -> Tensor:
    x = call[0] if call["dim"] is not None else reshape(call[0], (-1,))
    return cast(position_of(call.name.removeprefix("arg"), x, call.get("dim", 0)), np.int64)


def _extreme(call: Call) -> Tensor | list[Tensor]:
    values = _extreme_values(call)
    return [values, _position(call)] if "dim" in call.arguments else values


def _running(combine: str | Combine) -> Lowering:
    return lambda call: scan(call[0], call["dim"], combine)


def _running_extreme(call: Call) -> list[Tensor]:
    """Of equal elements the last one counts, and so does the last NaN."""

    def candidate(element: Scalar, best: Scalar) -> Scalar:
        found = element.compare("eq", best) | element.compare("ne", element)
        return Scalar.loop_index(axis).to(np.int32).where(found, 0)

    axis, values = call["dim"], scan(call[0], call["dim"], call.name.removeprefix("cum"))
    found = elementwise(candidate, call[0], values, dtype=np.int32)
    return [values, cast(scan(found, axis, "max"), np.int64)]


def _sort(call: Call) -> list[Tensor]:
    values, positions = sort(call[0], call["dim"], call.get("descending", call.get("largest")), call.get("k"))
    return [values, cast(positions, np.int64)]


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("amax", "amin"), _extreme_values),
    **dict.fromkeys(("argmax", "argmin"), _position),
    **dict.fromkeys(("cummax", "cummin"), _running_extreme),
    **dict.fromkeys(("max", "min"), _extreme),
    **dict.fromkeys(("sort", "topk"), _sort),
    "all": _test("and"),
    "any": _test("or"),
    "cumprod": _running("mul"),
    "cumsum": _running("add"),
    "logcumsumexp": _running(log_add_exp),
    "mean": lambda call: mean(call[0], axes_of(call)),
    "prod": _reduction("mul"),
    "sum": _reduction("add"),
}
