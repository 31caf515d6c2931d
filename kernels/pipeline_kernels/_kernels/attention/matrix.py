"""The family of attention on cooperative matrices, and when it is legal. `matrix_workgroup` has its code."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from pipeline_ir.layout import power_of_two
from pipeline_ir.sizes import most
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.matrices import features_for
from pipeline_kernels._kernels.attention.matrix_plan import MatrixPlan, MatrixTiling
from pipeline_kernels._kernels.attention.matrix_workgroup import Workgroup
from pipeline_kernels._targets import MatrixProduct, Target

_MAX_ROWS, _MAX_KEYS = 2, 128


def matrix_for(target: Target) -> MatrixProduct | None:
    """The largest in f16 whose sides are whole vectors."""
    usable = (
        x
        for x in target.matrices
        if x.operand == "f16" and {"matrix_attention", *features_for(x)} <= target.features
        if {x.rows, x.columns, x.depth} <= {8, 16, 32}
    )
    return max(usable, key=lambda x: (x.rows * x.columns, x.depth), default=None)


@dataclass(frozen=True, kw_only=True)
class MatrixAttentionConfig(MatrixTiling):
    family = "matrix_attention"

    def legal(self, attention: Attention, target: Target) -> MatrixAttentionConfig | None:
        if not attention.rounds_weights or (matrix := matrix_for(target)) is None:
            return None
        workgroup = max(power_of_two(min(self.workgroup, target.max_matrix_workgroup)), target.subgroup)
        rows = power_of_two(min(self.rows, _MAX_ROWS))
        row_tiles = power_of_two(min(self.row_tiles, workgroup // target.subgroup))
        config = replace(self, workgroup=workgroup, rows=rows, row_tiles=row_tiles)
        keys = max(matrix.depth, matrix.columns, power_of_two(min(self.keys, _MAX_KEYS)))
        config = replace(config, keys=keys)
        plan = MatrixPlan(attention, config, matrix, target.subgroup)
        fits = plan.shared_bytes <= target.max_shared_memory and plan.loop_steps <= target.max_loop_steps
        return config if plan.team and fits else None

    def invocations(self, attention: Attention, target: Target) -> int:
        return most(math.prod(self.plan(attention, target).counts)) * self.workgroup

    def emit_attention(self, kernel: Kernel, attention: Attention) -> None:
        plan = self.plan(attention, kernel.target)
        kernel.b.features.add("matrix_attention")
        with kernel.launch(math.prod(plan.counts), self.workgroup) as (number, local):
            Workgroup(kernel, plan, number, local).run()

    def plan(self, attention: Attention, target: Target) -> MatrixPlan:
        matrix = matrix_for(target)
        assert matrix is not None
        return MatrixPlan(attention, self, matrix, target.subgroup)
