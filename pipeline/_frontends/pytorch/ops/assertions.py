"""Assertions on the data. One that fails is an error after the run."""

from pipeline._frontends.emit.checks import require
from pipeline._frontends.emit.tensor import Tensor
from pipeline._frontends.pytorch.ops.call import Call, Lowering


def _assert(call: Call) -> list[Tensor]:
    require(call[0], call.get("assert_msg") or "an assertion on the data failed")
    return []


LOWERINGS: dict[str, Lowering] = {"_assert_async": _assert}
