"""A pass: a frozen dataclass whose fields are its options, and whose docstring is its help."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from dialect_passes._rewriting.driver import apply_rules
from dialect_passes._rewriting.pattern import Pattern, Remark
from pipeline_errors import UsageError
from pipeline_ir.foreign import own_operation


class Pass:
    """A transformation of a module or a function. It keeps nothing between runs."""

    name: str
    patterns: Sequence[Pattern[Any]] = ()

    def run(self, module: ir.Module | ir.Operation) -> list[Remark]:
        """Transforms in place, and says what fired and what declined."""
        return apply_rules(own_operation(module), [(self.name, pattern) for pattern in self.patterns])

    def add_to(self, manager: PassManager, on_remark: Callable[[Remark], object] | None = None) -> None:
        """Appends this pass to the caller's own pipeline."""
        if not isinstance(manager, PassManager):
            raise UsageError(
                f"this manager is of {type(manager).__module__}, and the passes join only torch_mlir's. "
                "Hand the module over as text or bytecode"
            )

        def run(op: ir.Operation, _: object) -> None:
            for remark in self.run(op):
                if on_remark is not None:
                    on_remark(remark)

        manager.add(run, name=self.name, argument=self.name, description=self.__doc__ or "")


@dataclass(frozen=True)
class PatternPass(Pass):
    """A pass made of the caller's own patterns."""

    name: str
    patterns: Sequence[Pattern[Any]]
