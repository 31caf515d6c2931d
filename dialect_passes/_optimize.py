"""The optimiser, with an account of what it did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._census import Census
from dialect_passes._passes import DEFAULT_PASSES
from dialect_passes._registry import Registry
from dialect_passes._rewriting.passes import Pass
from dialect_passes._rewriting.pattern import Remark
from dialect_passes._rewriting.settle import settle
from pipeline_ir.foreign import own_operation


@dataclass(frozen=True)
class Explanation:
    """The rewrites that fired, in order, then those that decline the final IR."""

    remarks: list[Remark]
    before: Census
    after: Census


def apply_passes(
    module: ir.Module,
    passes: Sequence[Pass | str] = DEFAULT_PASSES,
    after_pass: Callable[[str, ir.Module], object] | None = None,
) -> list[Remark]:
    """Optimises in place. A pass runs only while those before it have nothing to do.

    `after_pass` is given the name of each pass that has just changed the module.
    """
    root = own_operation(module)
    return settle(root, Registry().resolve(passes), lambda name: after_pass and after_pass(name, module))


def optimize(
    module: ir.Module,
    passes: Sequence[Pass | str] = DEFAULT_PASSES,
    after_pass: Callable[[str, ir.Module], object] | None = None,
) -> Explanation:
    """As `apply_passes`, with a census before and after."""
    before = Census.of(module)
    return Explanation(apply_passes(module, passes, after_pass), before, Census.of(module))
