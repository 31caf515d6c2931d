"""What must hold of the dispatches: of their calls, their extents, their kernels and their shaders."""

from collections import Counter
from collections.abc import Iterator

from torch_mlir import ir

from pipeline_ir.attributes import CONFIG, EXTENTS, LAUNCH, PART, REDUCED_EXTENT, SHADER
from pipeline_ir.control import CONTROL_OPS, graphs
from pipeline_ir.editing import clone_module
from pipeline_ir.locations import describe_location
from pipeline_ir.signature import argument_attributes
from pipeline_ir.traversal import (
    body_of,
    functions_by_name,
    producer,
    returned_values,
    top_level_ops,
)
from pipeline_ir.values import is_tensor
from pipeline_kernels._analysis.bindings import placements_of, updated_arguments
from pipeline_kernels._analysis.control import Control
from pipeline_kernels._analysis.custom import is_custom
from pipeline_kernels._analysis.variants import variants_of
from pipeline_kernels._kernels.attention.config import AttentionConfig
from pipeline_kernels._kernels.depthwise.tiled import DepthwiseConfig
from pipeline_kernels._kernels.linear.config import LinearConfig
from pipeline_kernels._kernels.selection import choose, configs_of
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import (
    Callees,
    callees,
    calls_by_callee,
    calls_in,
    dispatch_functions,
)
from pipeline_kernels._passes.common.memory import state_arguments
from pipeline_kernels._passes.common.merged import merged_in, separate_calls
from pipeline_kernels._passes.generate_spirv import checksum, merged_checksum, shader_keys
from pipeline_kernels._passes.skip_padding import skip_padding

_BEFORE_FUSE = "Make this edit before fuse"
# Beside loops and branches, and the scalars that count their steps.
_OUTSIDE_DISPATCHES = ("func.call", "arith.constant", "tensor.concat", "tensor.empty")


def call_problems(module: ir.Module) -> Iterator[str]:
    # This refuses a dispatch that is called twice.
    calls_by_callee(module)
    for dispatch in dispatch_functions(module):
        if not len(dispatch.regions[0].blocks) or calls_in(dispatch):
            yield _at(dispatch, f"a dispatch has a body, and calls nothing. {_BEFORE_FUSE}")
            return
        if not all(map(producer, returned_values(dispatch))):
            reason = "a dispatch computes each of its results, and returns no argument"
            yield _at(dispatch, f"{reason}. {_BEFORE_FUSE}")
        ops = top_level_ops(dispatch)
        if any(
            is_custom(op) and (ops != [op] or list(op.results) != returned_values(dispatch)) for op in ops
        ):
            yield _at(
                dispatch, f"a custom op is alone in its dispatch, which returns its results. {_BEFORE_FUSE}"
            )
    callee_of = callees(functions_by_name(module))
    for entry in graphs(module):
        yield from _ownership_problems(entry)
        yield from _order_problems(entry, callee_of)


def _ownership_problems(entry: ir.Operation) -> Iterator[str]:
    """Each result has memory of its own, and each part of a concat its place in one."""
    states, claimed = state_arguments(entry).values(), Counter(returned_values(entry))
    claimed.update(part for op in top_level_ops(entry) if op.name == "tensor.concat" for part in op.operands)
    for value, count in claimed.items():
        if value not in states and (
            count > 1 or not producer(value, "func.call", "tensor.concat", *CONTROL_OPS)
        ):
            reason = "a result, or a part of a concat, is written by a dispatch and used so only once"
            yield _at(producer(value) or entry, f"{reason}. {_BEFORE_FUSE}")


def _order_problems(entry: ir.Operation, callee_of: Callees) -> Iterator[str]:
    """Only dispatches compute, and nothing reads a tensor once one has updated it in place."""
    states, overwritten = state_arguments(entry).values(), set[ir.Value]()
    for op in (view.operation for view in body_of(entry).operations):
        control = Control.of(op)
        if not control and op.name not in _OUTSIDE_DISPATCHES and any(map(is_tensor, op.results)):
            yield _at(op, f"{op.name} is outside any dispatch. Move it into one, or add it before fuse")
        elif overwritten.intersection(control.tensors if control else op.operands):
            yield _at(op, f"it reads a tensor that an earlier dispatch has updated in place. {_BEFORE_FUSE}")
        elif op.name == "func.call" or control:
            positions = control.carried_operands if control else updated_arguments(callee_of(op)).values()
            for destination in (op.operands[position] for position in positions):
                overwritten.add(destination)
                if destination not in states and not producer(
                    destination, "func.call", "tensor.concat", "tensor.empty", *CONTROL_OPS
                ):
                    yield _at(op, f"only state or a dispatch's result is updated in place. {_BEFORE_FUSE}")


def extent_problems(module: ir.Module, options: KernelOptions) -> Iterator[str]:
    """Kernels skip what the extents leave out, so those must still follow from the ops."""
    # The ops that a part's extents followed from are gone.
    if any(map(PART.is_on, dispatch_functions(module))):
        return
    again = clone_module(module)
    for dispatch in dispatch_functions(again):
        for op in top_level_ops(dispatch):
            EXTENTS.remove(op)
            REDUCED_EXTENT.remove(op)
    skip_padding.run(again, options)
    for dispatch, fresh in zip(dispatch_functions(module), dispatch_functions(again), strict=True):
        if _extents(dispatch) != _extents(fresh):
            yield _at(
                dispatch, "its extents no longer follow from the ops. Make this edit before skip-padding"
            )


def _extents(dispatch: ir.Operation) -> list[str]:
    holders = [*argument_attributes(dispatch), *(op.attributes for op in top_level_ops(dispatch))]
    return [str(holder.get(attribute.name)) for holder in holders for attribute in (EXTENTS, REDUCED_EXTENT)]


def kernel_problems(module: ir.Module, options: KernelOptions) -> Iterator[str]:
    for dispatch in dispatch_functions(module):
        choices = {choice.row_limit: choice for choice in choose(dispatch, options)[1]}
        for variant, config in zip(variants_of(dispatch), configs_of(dispatch), strict=True):
            if (choice := choices.get(variant.row_limit)) is None:
                yield _at(dispatch, f"a variant's row limit must be one of {sorted(choices)[1:]}")
                continue
            is_tunable = bool(choice.problem) and isinstance(
                config, LinearConfig | DepthwiseConfig | AttentionConfig
            )
            legal = choice.tuned(config.fields(), options) if is_tunable else choice.default
            if config != legal:
                nearest = "The nearest that is" if is_tunable else "Its kernel is"
                reason = f'it is not legal for this dispatch and target. {nearest} "{legal.configuration()}"'
                yield str(CONFIG.refusal(reason, dispatch))


def shader_problems(module: ir.Module, options: KernelOptions) -> Iterator[str]:
    """A shader may be edited. What it was generated from may not, since that edit would have no effect."""
    shaders, functions = ir.SymbolTable(module.operation), functions_by_name(module)
    for name, call in separate_calls(module).items():
        keys = shader_keys(functions[name], placements_of(call), options.target)
        recorded = [LAUNCH.of(shaders[shader].operation).source for shader in SHADER.of(functions[name])]
        if recorded != list(map(checksum, keys)):
            reason = f"@{name} has changed since its shader was generated. Edit the IR before generate-spirv"
            yield _at(functions[name], reason)
    for contents in merged_in(module):
        (shader,) = SHADER.of(op := contents.control.op)
        if LAUNCH.of(shaders[shader].operation).source != merged_checksum(contents, options.target):
            yield _at(op, "it has changed since its shader was generated. Edit the IR before generate-spirv")


def _at(op: ir.Operation, reason: str) -> str:
    return f"{describe_location(op.location)}: {reason}"
