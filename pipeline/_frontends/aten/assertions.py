"""Assertions on the data. One that fails is an error after the run."""

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.tensor import Tensor


def _assert(call: Call) -> list[Tensor]:
    require(call[0], call.get("assert_msg") or "an assertion on the data failed")
    return []


LOWERINGS: dict[str, Lowering] = {"_assert_async": _assert}
