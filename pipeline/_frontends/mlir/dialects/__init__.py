"""TOSA and StableHLO, down to linalg. Upstream's passes lower the ops that our tests have checked."""

from torch_mlir import ir

from pipeline._frontends.common import hiding
from pipeline._frontends.common.functions import functions, module_ops
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.dialects import stablehlo, tosa
from pipeline._frontends.mlir.dialects.control_flow import convert_to_scf
from pipeline._frontends.mlir.dialects.stablehlo_sizes import settle_sizes
from pipeline._frontends.mlir.opaque_ops import keep_or_refuse
from pipeline_ir.control import CONTROL_OPS
from pipeline_ir.traversal import nested_ops

_DIALECTS = {"tosa": tosa, "stablehlo": stablehlo}


def lower_dialects(module: ir.Module) -> None:
    names = {op.name.partition(".")[0] for op in module_ops(module)}
    if names.isdisjoint(_DIALECTS):
        return
    if "stablehlo" in names:
        settle_sizes(module)
    for function in functions(module):
        convert_to_scf(function)
    for op in module_ops(module):
        if op.name not in CONTROL_OPS and (problems := list(filter(None, map(_problem, nested_ops(op))))):
            if dialect := _DIALECTS.get(op.name.partition(".")[0]):
                keep_or_refuse(op, problems[-1], is_known=op.name in dialect.CHECKED)
            else:
                pending.refuse(op, problems[-1])
    for name, dialect in _DIALECTS.items():
        if name in names:
            dialect.prepare(module)
            hiding.hide(module, weights=False)
            dialect.lower(module)


def _problem(op: ir.Operation) -> str | None:
    dialect = _DIALECTS.get(op.name.partition(".")[0])
    problem = dialect.problem(op) if dialect else None
    return problem and f"{op.name} {problem}"
