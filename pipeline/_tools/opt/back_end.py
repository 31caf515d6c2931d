"""The back end's passes as `opt` runs them: on any IR, for the target that a flag or the module names."""

from torch_mlir import ir

import pipeline_kernels
from pipeline._driver.options import Options
from pipeline._driver.targets import kernel_options
from pipeline._driver.unit import settled_precision
from pipeline._frontends.mlir.legality import check_legal
from pipeline._tools.opt.flags import OptFlags
from pipeline_errors import UsageError
from pipeline_ir.traversal import nested_ops
from pipeline_kernels import BACKEND_PASSES, BackendPass

BY_NAME = {backend_pass.name: backend_pass for backend_pass in BACKEND_PASSES}


def prerequisites(backend_pass: BackendPass, module: ir.Module) -> list[str]:
    """What `compile` would run on the module until it is IR that the pass can take."""
    done = pipeline_kernels.passes_done(module)
    if backend_pass in done:
        raise UsageError(
            f"cannot run {backend_pass.name}: this IR is already past it, at {done[-1].name}. "
            f"It needs: {backend_pass.needs}"
        )
    missing = list(BACKEND_PASSES[len(done) : BACKEND_PASSES.index(backend_pass)])
    while missing and missing[-1].is_optional:
        missing.pop()
    has_quant_ops = not done and any(op.name.startswith("quant.") for op in nested_ops(module.operation))
    return ["lower-quant"] * has_quant_ops + [earlier.name for earlier in missing]


def run(backend_pass: BackendPass, flags: OptFlags, module: ir.Module) -> None:
    recorded = pipeline_kernels.recorded_target(module)
    # Unlike `compile`, it takes nothing from this machine, so that a test gives the same IR on all.
    target = flags.target or ("auto" if recorded else "portable")
    precision = settled_precision(module, flags.precision)
    options = kernel_options(Options(target=target, precision=precision, tuning=False), recorded)
    if not pipeline_kernels.passes_done(module):
        check_legal(module)
    pipeline_kernels.accept_edits(module, options)
    pipeline_kernels.run_pass(backend_pass, module, options)
