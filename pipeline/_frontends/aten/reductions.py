"""Reductions, scans and sorts."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._frontends.aten.pointwise import log_add_exp
from pipeline._tensor_ops.arithmetic import cast, divide, limits
from pipeline._tensor_ops.lines import Combine
from pipeline._tensor_ops.loops import elementwise, reduce
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.positions import position_of
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scan import scan
from pipeline._tensor_ops.sort import sort
from pipeline._tensor_ops.tensor import Tensor


def _axes(call: Call) -> Sequence[int]:
    dim = call.get("dim")
    if dim == [] and call.name in ("all", "any"):
        return []
    return [dim] if isinstance(dim, int) else sorted(dim or range(call[0].rank))


def _fold(call: Call, x: Tensor, combine: str) -> Tensor:
    least, greatest = limits(x.dtype)
    identity = {"add": 0, "or": 0, "mul": 1, "and": 1, "max": least, "min": greatest}[combine]
    axes = _axes(call)
    return x if all(x.shape[axis] == 1 for axis in axes) else reduce(x, axes, combine, identity)


def _reduction(combine: str) -> Lowering:
    return lambda call: _fold(call, call[0], combine)


def _test(combine: str) -> Lowering:
    return lambda call: cast(_fold(call, cast(call[0], np.bool_), combine), call.dtype)


def _mean(call: Call) -> Tensor:
    return divide(_fold(call, call[0], "add"), math.prod(call[0].shape[axis] for axis in _axes(call)))


def _position(call: Call) -> Tensor:
    x = call[0] if call["dim"] is not None else reshape(call[0], (-1,))
    return cast(position_of(call.name.removeprefix("arg"), x, call.get("dim", 0)), np.int64)


def _extreme(call: Call) -> Tensor | list[Tensor]:
    values = _fold(call, call[0], call.name)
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
    **dict.fromkeys(("argmax", "argmin"), _position),
    **dict.fromkeys(("cummax", "cummin"), _running_extreme),
    **dict.fromkeys(("max", "min"), _extreme),
    **dict.fromkeys(("sort", "topk"), _sort),
    "all": _test("and"),
    "amax": _reduction("max"),
    "amin": _reduction("min"),
    "any": _test("or"),
    "cumprod": _running("mul"),
    "cumsum": _running("add"),
    "logcumsumexp": _running(log_add_exp),
    "mean": _mean,
    "prod": _reduction("mul"),
    "sum": _reduction("add"),
}
