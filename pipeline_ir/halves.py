"""What a front end knows of how f16 would serve the operands of a sum of products."""

from enum import StrEnum

import numpy as np
from torch_mlir import ir

LARGEST_HALF = float(np.finfo(np.float16).max)
_ATTRIBUTE = "pipeline.f16"


class Halves(StrEnum):
    # A kernel that rounds them needs a fallback in f32.
    MAY_OVERFLOW = "may_overflow"
    FIT = "fit"
    # No kernel may round them.
    UNFIT = "unfit"

    @classmethod
    def of(cls, op: ir.Operation) -> "Halves":
        return cls(op.attributes[_ATTRIBUTE].value) if _ATTRIBUTE in op.attributes else cls.MAY_OVERFLOW

    def mark(self, op: ir.Operation) -> None:
        if self != Halves.MAY_OVERFLOW:
            op.attributes[_ATTRIBUTE] = ir.StringAttr.get(self.value)
