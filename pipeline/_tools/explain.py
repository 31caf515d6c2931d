"""What the rewrites did, and what that was worth."""

import dataclasses
from dataclasses import dataclass

from torch_mlir import ir

import pipeline_kernels
from dialect_passes import Census, lower_quant
from pipeline._artifact.manifest import Rewrite
from pipeline._driver.compilation import Compilation
from pipeline._frontends.mlir.static_shapes import dynamic_entry_points, has_dynamic_shapes
from pipeline_errors import CompileError, UsageError
from pipeline_ir.editing import clone_module
from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import body_of


@dataclass(frozen=True)
class Totals:
    quantizes: int
    dequantizes: int
    requantizes: int
    float_bytes: int
    # None where the model keeps a `?`, or the target has no kernels for it. Neither stops it being emitted.
    dispatches: int | None


@dataclass(frozen=True)
class Report:
    rewrites: tuple[Rewrite, ...]
    before: Totals
    after: Totals


class Explainer:
    """Observes each pass of a compilation as it ends."""

    def __init__(self, compilation: Compilation) -> None:
        self._compilation = compilation
        self._copies: dict[str, ir.Module] = {}

    def observe(self, phase: str) -> None:
        if self._compilation.last_pass and not self._copies:
            raise UsageError("--explain reports on the rewrites, but this IR is already past them")
        if phase in ("imported", "optimized"):
            self._copies[phase] = clone_module(self._compilation.module)

    def finish(self) -> Report:
        before, after = (
            Totals(**dataclasses.asdict(Census.of(module)), dispatches=self._count_dispatches(module))
            for module in self._copies.values()
        )
        return Report(self._compilation.rewrites(), before, after)

    def _count_dispatches(self, module: ir.Module) -> int | None:
        self._compilation.options.progress("Counting dispatches", 0, 0)
        if has_dynamic_shapes(module) or dynamic_entry_points(module):
            return None
        lower_quant(module)
        try:
            pipeline_kernels.run_through("fuse", module, self._compilation.kernel_options)
        except CompileError:
            return None
        ops = (op for function in entry_points(module) for op in body_of(function).operations)
        return sum(op.operation.name == "func.call" for op in ops)
