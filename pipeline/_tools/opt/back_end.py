"""The back end's passes as `opt` runs them: on any IR, for the target that a flag or the module names."""

from torch_mlir import ir

import pipeline_kernels
from pipeline._driver.options import Options
from pipeline._driver.targets import kernel_options
from pipeline._driver.unit import settled_precision
from pipeline._frontends.mlir.legality import check_legal
from pipeline._frontends.mlir.static_shapes import dynamic_entry_points
from pipeline._tensor_ops.opaque import Claims, claiming
from pipeline._tools.opt.flags import OptFlags
from pipeline_errors import UsageError
from pipeline_ir.custom_kernel import Kernels
from pipeline_ir.traversal import nested_ops
from pipeline_kernels import BACKEND_PASSES, BackendPass

BY_NAME = {backend_pass.name: backend_pass for backend_pass in BACKEND_PASSES}


class BackEnd:
    def __init__(self, flags: OptFlags, kernels: Kernels) -> None:
        self._flags, self._kernels = flags, kernels
        # Unlike `compile`, it takes nothing from this machine, so that a test gives the same IR on all.
        self._options = kernel_options(Options(target=flags.target or "portable", tuning=False))

    def prepare(self, backend_pass: BackendPass, module: ir.Module) -> list[str]:
        """Checks the IR, and names the passes that `compile` would run on it first, if it needs any."""
        done = pipeline_kernels.passes_done(module)
        if backend_pass in done:
            raise UsageError(
                f"cannot run {backend_pass.name}: this IR is already past it, at {done[-1].name}. "
                f"It needs: {backend_pass.needs}"
            )
        recorded = pipeline_kernels.recorded_target(module)
        target = self._flags.target or ("auto" if recorded else "portable")
        precision = settled_precision(module, self._flags.precision)
        options = Options(target=target, precision=precision, tuning=False, kernels=self._kernels)
        self._options = kernel_options(options, recorded)
        pipeline_kernels.accept_edits(module, self._options)
        missing = BACKEND_PASSES[len(done) : BACKEND_PASSES.index(backend_pass)]
        # To name the passes around an optional one is to leave it out.
        names = (
            [] if all(earlier.is_optional for earlier in missing) else [earlier.name for earlier in missing]
        )
        return names if done else [*_to_plain_linalg(module), *names]

    def run(self, backend_pass: BackendPass, module: ir.Module) -> None:
        pipeline_kernels.run_pass(backend_pass, module, self._options)


def _to_plain_linalg(module: ir.Module) -> list[str]:
    dialects = {op.name.partition(".")[0] for op in nested_ops(module.operation)}
    if others := sorted(dialects & {"torch", "tosa", "stablehlo", "chlo", "tm_tensor"}):
        raise UsageError(
            f"the back end takes linalg, and this IR has {others[0]} ops: run --import-model first"
        )
    if dynamic_entry_points(module):
        raise UsageError(
            "the back end needs sizes for each `?`: start from `pipeline compile --shape ... --emit linalg`"
        )
    # `normalize` refuses the opaque ops that have no kernel.
    with claiming(Claims(is_open=True)):
        check_legal(module)
    return ["lower-quant"] * ("quant" in dialects)
