"""Whether a kernel may round the operands of a matmul to f16, as far as the front end knows."""

from enum import StrEnum

import numpy as np
from torch_mlir import ir

from pipeline_ir.attributes import F16

LARGEST_HALF = float(np.finfo(np.float16).max)
SMALLEST_NORMAL_HALF = float(np.finfo(np.float16).smallest_normal)


class Halves(StrEnum):
    # A kernel that rounds them needs a fallback in f32.
    MAY_OVERFLOW = "may_overflow"
    # They are known to be within the range of f16. Attention may also read subnormal keys and values as zero.
    FIT = "fit"
    # No kernel may round them.
    UNFIT = "unfit"

    @classmethod
    def of(cls, op: ir.Operation) -> "Halves":
        return cls(F16.get(op) or cls.MAY_OVERFLOW)

    def mark(self, op: ir.Operation) -> None:
        if self != Halves.MAY_OVERFLOW:
            F16.set(op, self.value)
