"""TOSA and StableHLO, down to linalg. Upstream's passes lower the ops that our tests have checked."""

from torch_mlir import ir

from pipeline._frontends import opaque
from pipeline._frontends.dialects import stablehlo, tosa
from pipeline._frontends.dialects.stablehlo_sizes import settle_sizes
from pipeline._frontends.functions import module_ops
from pipeline._frontends.legality import refuse
from pipeline_ir.traversal import nested_ops

_DIALECTS = {"tosa": tosa, "stablehlo": stablehlo}


def lower_dialects(module: ir.Module) -> None:
    names = {op.name.partition(".")[0] for op in module_ops(module)}
    if names.isdisjoint(_DIALECTS):
        return
    if "stablehlo" in names:
        settle_sizes(module)
    ops = nested_ops(module.operation)
    found = {name: [op for op in ops if op.name.startswith(f"{name}.")] for name in _DIALECTS}
    refuse(
        (f"{op.name} {problem}", op.location)
        for name, dialect in _DIALECTS.items()
        for op in found[name]
        if (problem := dialect.problem(op))
    )
    for name, dialect in _DIALECTS.items():
        if found[name]:
            dialect.prepare(module)
            opaque.hide(module, weights=False)
            dialect.lower(module)
