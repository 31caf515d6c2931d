"""What the passes and hooks of a compilation can do about opaque ops, and the checks of what they build."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch_mlir import ir

from dialect_passes import PASSES, Pass, Remark, apply_passes, lower_opaque_ops
from pipeline._driver.kernel_shapes import size_results
from pipeline._driver.options import Options
from pipeline._frontends import import_mlir, lower_with_ranges
from pipeline._tensor_ops.measured import bounding
from pipeline._tensor_ops.opaque import Claims, claiming
from pipeline_errors import CompileError
from pipeline_ir.context import describe_error, importing
from pipeline_ir.editing import clone_module
from pipeline_ir.opaque import opaque_ops


def claims_of(options: Options, remarks: list[Remark], *, is_emitted: bool) -> Claims:
    """What has to be lowered during the import is added to `remarks`."""
    passes = _plugin_passes(options)

    def lower(module: ir.Module, picks: Callable[[ir.Operation], bool]) -> bool:
        remarks.extend(
            fired := [remark for remark in lower_opaque_ops(module, passes, picks) if remark.fired]
        )
        return bool(fired) or size_results(filter(picks, opaque_ops(module.operation)), options.kernels)

    return Claims(
        options.kernels.names
        | {root for pass_ in passes for pattern in pass_.patterns for root in pattern.roots},
        is_open=is_emitted or bool(options.hooks) or any(map(_has_own_run, passes)),
        lower=lower,
        lower_with_ranges=lower_with_ranges,
    )


def import_naming_all(run_import: Callable[[Claims], None], claims: Claims) -> None:
    """An import that fails anyway also names the unknown ops that it let stay. A second one refuses those."""
    try:
        run_import(claims)
    except CompileError as error:
        if not claims.names.issuperset(claims.admitted):
            try:
                run_import(replace(claims, is_open=False, admitted=[], refused=[]))
            except CompileError as stricter:
                error.args = (_merged(str(stricter).splitlines(), str(error).splitlines()),)
        raise


def _merged(lines: Sequence[str], others: Sequence[str]) -> str:
    """Of two lines about one op, the one that says more. Hints come last."""
    fullest = [next((other for other in others if other.startswith(line)), line) for line in lines]
    return "\n".join(sorted(dict.fromkeys([*fullest, *others]), key=lambda line: line.startswith("A plugin")))


def may_have_changed(options: Options, remarks: Sequence[Remark]) -> bool:
    """Whether a plugin may have built ops, given what the rewrites reported."""
    fired = {remark.pass_name for remark in remarks if remark.fired}
    return any(pass_.name in fired or _has_own_run(pass_) for pass_ in _plugin_passes(options))


def legalize(module: ir.Module, options: Options, *, may_stay_dynamic: bool) -> None:
    """Imports a module again, now that a plugin has built ops in it."""
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise CompileError(f"a plugin left invalid IR: {describe_error(error)}") from None
    bounds: dict[str | None, int] = {name: bound for name, bound in options.bounds.items() if name is None}
    try:
        with importing(module.context), bounding(bounds), claiming(Claims(is_open=True)):
            import_mlir(module, (), may_stay_dynamic=may_stay_dynamic)
    except CompileError as error:
        raise CompileError(f"a plugin built what cannot compile:\n{error}") from None


def lowered_copy(module: ir.Module, options: Options) -> ir.Module:
    """With the plugins' lowerings. It gets the rewrites only if a lowering waits for those."""
    lower_opaque_ops(copy := clone_module(module), _plugin_passes(options))
    if left := len(opaque_ops(copy.operation)):
        apply_passes(rewritten := clone_module(copy), options.passes)
        copy = rewritten if len(opaque_ops(rewritten.operation)) < left else copy
    legalize(copy, options, may_stay_dynamic=False)
    return copy


def _plugin_passes(options: Options) -> list[Pass]:
    return [pass_ for pass_ in options.passes if type(pass_) not in PASSES.values()]


def _has_own_run(pass_: Pass) -> bool:
    return type(pass_).run is not Pass.run
