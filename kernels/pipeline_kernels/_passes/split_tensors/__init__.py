"""Keeps each tensor that is too large for a binding in parts, and has a dispatch compute each part.

    conv(x)    ->    conv(x0[:, :, :41]),  conv(copy of x0[:, :, 39:] and x1[:, :, :41]),  ...

Only what the host, a loop or an update needs in one piece lies in one allocation, of which a dispatch then
binds a span.

    slices, reach, demand    which elements of its operands a part needs
    cuts                     where to cut
    rebuild, storage         the ops of a part, and the copies that put its operands together
    gathers, updates         what reads or writes at positions that depend on the data
    dispatches               all that, for one dispatch
"""

from torch_mlir import ir

from pipeline_ir.attributes import MEASURES
from pipeline_ir.control import graphs
from pipeline_ir.editing import before
from pipeline_ir.remembering import forget_ops, unchanging
from pipeline_ir.traversal import body_of, functions_by_name, nested_ops, producer, returned_values
from pipeline_ir.values import is_tensor, shape_of
from pipeline_kernels._analysis.bindings import updated_arguments
from pipeline_kernels._analysis.custom import is_custom_dispatch
from pipeline_kernels._analysis.extents import box_of, whole_box
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import Callees, callees, calls_in
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.split_tensors.dispatches import Splitter
from pipeline_kernels._passes.split_tensors.storage import Needed, Parts, Storage, bytes_of
from pipeline_kernels._targets import Target


@module_pass(
    needs="Dispatches, with their extents",
    leaves="What a dispatch reads or writes of any tensor fits a binding",
)
def split_tensors(module: ir.Module, options: KernelOptions) -> None:
    """Split each dispatch on a tensor that is too large for a binding into dispatches on its parts."""
    callee_of = callees(functions_by_name(module))
    with unchanging():
        for graph in graphs(module):
            if _is_too_large(graph, callee_of, options.target):
                _split(graph, callee_of, Storage(graph, options.target.max_buffer_bytes))


def _is_too_large(graph: ir.Operation, callee_of: Callees, target: Target) -> bool:
    """Whether a tensor passes a binding, or those of one dispatch pass all its bindings."""
    limit = target.max_buffer_bytes
    ops = [view.operation for view in body_of(graph).operations]
    if any(bytes_of(op.result) > limit for op in ops if op.name == "tensor.concat"):
        return True
    for call in calls_in(graph):
        values = {*call.operands, *call.results}
        if sum(map(bytes_of, values)) <= limit:
            continue
        values -= {call.results[n] for n in updated_arguments(callee_of(call))}
        sizes = [bytes_of(value) for value in values if not producer(value, "arith.constant")]
        filled = [limit] * (len(sizes) < len(values))
        for size in sorted(sizes, reverse=True):
            filled.sort()
            filled[:1] = [filled[0] + size] if filled and filled[0] + size <= limit else [*filled[:1], size]
        if len(filled) > target.max_bindings or max(filled, default=0) > limit:
            return True
    return False


def _split(graph: ir.Operation, callee_of: Callees, storage: Storage) -> None:
    parts: dict[ir.Value, tuple[Parts, Needed]] = {}
    replaced: list[ir.Operation] = []
    for op in [view.operation for view in body_of(graph).operations]:
        tensors = [value for value in (*op.operands, *op.results) if is_tensor(value)]
        operands = [parts[value][0] if value in parts else value for value in op.operands]
        if (
            op.name == "func.call"
            and any(map(storage.is_large, tensors))
            and not is_custom_dispatch(callee_of(op))
        ):
            dispatch = callee_of(op)
            with before(op):
                results = Splitter(dispatch, operands, storage).results()
            for old, inner, new in zip(op.results, returned_values(dispatch), results, strict=True):
                if isinstance(new, Parts):
                    parts[old] = new, Needed(box_of(inner), dispatch)
                else:
                    old.replace_all_uses_with(new)
                    if (slot := MEASURES.get(op)) is not None:
                        MEASURES.set(new.owner.operation, slot)
            replaced += [dispatch, op]
        elif op.name == "tensor.concat" and storage.is_large(op.result):
            needed = Needed(whole_box(shape_of(op.result)), graph)
            parts[op.result] = Parts.of(op.attributes["dim"].value, operands), needed
            replaced.append(op)
        else:
            for value in dict.fromkeys(x for inner in nested_ops(op) for x in inner.operands if x in parts):
                with before(op):
                    value.replace_all_uses_with(storage.in_one(*parts[value]))
        forget_ops()
    for op in reversed(replaced):
        op.erase()
