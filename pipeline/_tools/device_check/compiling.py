"""From a check to its kernels."""

from dataclasses import replace

from torch_mlir import ir

from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Options
from pipeline._frontends.common.functions import remove_unused_ops
from pipeline._frontends.common.ranged_entry import InputSizes, close_entry, open_entry
from pipeline._tools.device_check.checks import Check
from pipeline._tools.device_check.problems import Problem
from pipeline.runtime import DeviceInfo
from pipeline_ir.attributes import CONFIG
from pipeline_ir.context import create_context
from pipeline_ir.traversal import body_of

# The invocations that fill a device, for a check that stands for a large problem.
_SOON_FILLED = 256


def compilation_of(check: Check, problem: Problem, device: DeviceInfo) -> Compilation:
    options = Options(target=device, precision=check.precision, tuning=False)
    compilation = Compilation(_module_of(problem), options)
    if check.stands_for_large:
        usual = compilation.kernel_options
        filled = replace(usual.target, parallelism=min(usual.target.parallelism, _SOON_FILLED))
        compilation.kernel_options = replace(usual, target=filled)
    return compilation


def families_in(module: ir.Module) -> tuple[str, ...]:
    """Those that its dispatches have been given."""
    with module.context:
        configurations = [CONFIG.get(function.operation) or () for function in module.body.operations]
    return tuple(dict.fromkeys(variant.family for variants in configurations for variant in variants))


def _module_of(problem: Problem) -> ir.Module:
    with create_context(), ir.Location.unknown():
        module = ir.Module.create()
        sizes = InputSizes({f"arg{position}": x.shape for position, x in enumerate(problem.inputs)})
        function, inputs = open_entry(module, "main", sizes, [(x.dtype, x.shape, {}) for x in problem.inputs])
        with ir.InsertionPoint(body_of(function)):
            result = problem.program(*inputs)
        close_entry(function, [(result, {})])
        remove_unused_ops(module)
    return module
