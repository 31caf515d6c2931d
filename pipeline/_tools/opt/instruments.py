"""The `--mlir-print-*` flags and `--mlir-timing`, with mlir-opt's output."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch_mlir import ir

from pipeline._tools.opt.flags import OptFlags

_RULE = f"==={'-' * 73}==="


class Instruments:
    def __init__(self, flags: OptFlags, report: Callable[[object], None]) -> None:
        self._flags, self._report = flags, report
        self._seconds: dict[str, float] = defaultdict(float)

    def text(self, module: ir.Module) -> str:
        return module.operation.get_asm(
            large_elements_limit=self._flags.mlir_elide_elementsattrs_if_larger,
            enable_debug_info=self._flags.mlir_print_debuginfo,
            print_generic_op_form=self._flags.mlir_print_op_generic,
            use_local_scope=self._flags.mlir_print_local_scope,
        )

    @contextmanager
    def around_pass(self, name: str, module: ir.Module) -> Iterator[None]:
        flags = self._flags
        if flags.mlir_print_ir_before_all or name in flags.mlir_print_ir_before:
            self._dump(f"Before {name}", module)
        only_changes, named = flags.mlir_print_ir_after_change, flags.mlir_print_ir_after
        prints = flags.mlir_print_ir_after_all or name in named or (only_changes and not named)
        old = _ops_text(module) if prints and only_changes else None
        with self.timing(name):
            yield
        if prints and (old is None or old != _ops_text(module)):
            self._dump(f"After {name}", module)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[name] += time.perf_counter() - start

    def report_times(self) -> None:
        if not self._flags.mlir_timing:
            return
        total = sum(self._seconds.values())
        rows = (
            f"  {seconds:8.4f} ({seconds / total:6.1%})  {name}"
            for name, seconds in (*self._seconds.items(), ("Total", total))
            if total
        )
        title = [_RULE, "... Execution time report ...".center(len(_RULE)).rstrip(), _RULE]
        heading = [f"  Total Execution Time: {total:.4f} seconds", "", "  ----Wall Time----  ----Name----"]
        self._report("\n".join([*title, *heading, *rows]))

    def _dump(self, when: str, module: ir.Module) -> None:
        self._report(f"// -----// IR Dump {when} //----- //\n{self.text(module)}")


def _ops_text(module: ir.Module) -> list[str]:
    """Without the module's own attributes: every back-end pass notes its name there."""
    return [op.operation.get_asm(use_local_scope=True) for op in module.body.operations]
