"""TOSA, whose checked ops upstream's passes lower, and what it shares with StableHLO."""

from torch_mlir import ir

from pipeline._frontends.common import hiding
from pipeline._frontends.common.functions import functions, module_ops
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.dialects import tosa
from pipeline._frontends.mlir.dialects.control_flow import convert_to_scf
from pipeline._frontends.mlir.opaque_ops import keep_or_refuse
from pipeline_ir.control import CONTROL_OPS
from pipeline_ir.traversal import nested_ops


def lower_tosa(module: ir.Module) -> None:
    if not any(op.name.startswith("tosa.") for op in module_ops(module)):
        return
    for function in functions(module):
        convert_to_scf(function)
    for op in module_ops(module):
        if op.name not in CONTROL_OPS and (problems := list(filter(None, map(_problem, nested_ops(op))))):
            if op.name.startswith("tosa."):
                keep_or_refuse(op, problems[-1], is_known=op.name in tosa.CHECKED)
            else:
                pending.refuse(op, problems[-1])
    tosa.prepare(module)
    hiding.hide(module, weights=False)
    tosa.lower(module)


def _problem(op: ir.Operation) -> str | None:
    problem = tosa.problem(op) if op.name.startswith("tosa.") else None
    return problem and f"{op.name} {problem}"
