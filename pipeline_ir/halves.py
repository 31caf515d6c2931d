"""What a front end knows of how f16 would serve the operands of a sum of products."""

from enum import StrEnum

import numpy as np
from torch_mlir import ir

from pipeline_ir.attributes import F16

LARGEST_HALF = float(np.finfo(np.float16).max)


class Halves(StrEnum):
    # A kernel that rounds them needs a fallback in f32.
    MAY_OVERFLOW = "may_overflow"
    FIT = "fit"
    # No kernel may round them.
    UNFIT = "unfit"

    @classmethod
    def of(cls, op: ir.Operation) -> "Halves":
        return cls(F16.get(op) or cls.MAY_OVERFLOW)

    def mark(self, op: ir.Operation) -> None:
        if self != Halves.MAY_OVERFLOW:
            F16.set(op, self.value)
