"""How a back-end pass is declared: a function whose name is the pass's, and whose docstring is its help."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps

from torch_mlir import ir

from pipeline_ir.control import graphs
from pipeline_kernels._options import KernelOptions


@dataclass(frozen=True)
class BackendPass:
    """It keeps nothing outside the IR, so a module can be printed after one pass and parsed for the next."""

    name: str
    summary: str
    # The IR that it takes, and the IR that it gives.
    needs: str
    leaves: str
    # An optimisation: later passes are right without it, so `--disable` may name it.
    is_optional: bool
    # It changes no op inside a dispatch, so what is known of those stays true.
    keeps_bodies: bool
    run: Callable[[ir.Module, KernelOptions], None]


def module_pass(
    *, needs: str, leaves: str, is_optional: bool = False, keeps_bodies: bool = False
) -> Callable[[Callable[[ir.Module, KernelOptions], None]], BackendPass]:
    """Makes a pass of a function that changes a module in place."""

    def declare(run: Callable[[ir.Module, KernelOptions], None]) -> BackendPass:
        summary = (run.__doc__ or "").partition("\n")[0]
        return BackendPass(
            run.__name__.replace("_", "-"), summary, needs, leaves, is_optional, keeps_bodies, run
        )

    return declare


def entry_pass(
    *, needs: str, leaves: str, is_optional: bool = False
) -> Callable[[Callable[[ir.Operation, KernelOptions], None]], BackendPass]:
    """Makes a pass of a function that changes one entry point in place. It runs on each, and on regions."""

    def declare(run: Callable[[ir.Operation, KernelOptions], None]) -> BackendPass:
        @wraps(run)
        def run_on_all(module: ir.Module, options: KernelOptions) -> None:
            for entry in graphs(module):
                run(entry, options)

        return module_pass(needs=needs, leaves=leaves, is_optional=is_optional)(run_on_all)

    return declare
