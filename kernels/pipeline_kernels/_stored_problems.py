"""The MLIR that an artifact keeps for `pipeline tune`: a dispatch for each problem, without weights.

    func.func private @dispatch_0(...) attributes {pipeline.kernel = "linear_w4"}
    func.func @call_dispatch_0(%x: ..., %weights: ... {pipeline.layout = "packed [d0, d1/4, d2, d1%4]"})

Tuning chooses configurations and plans memory anew, so of the back end's decisions it reads only the layouts.
"""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline_ir import build, signature, tensors
from pipeline_ir.attributes import (
    EXTENTS,
    KERNEL,
    LAYOUT,
    PROBLEM,
    REDUCED_EXTENT,
    SHADER,
    VISIBLE_KEYS,
)
from pipeline_ir.build import attributes_of, call, define_function
from pipeline_ir.editing import before
from pipeline_ir.layout import Layout, Strided
from pipeline_ir.traversal import functions_by_name, integers, symbol_name, top_level_ops
from pipeline_ir.values import shape_of, type_of
from pipeline_ir.verifier import verify_attributes
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.index import Index, flatten, unflatten, variables
from pipeline_kernels._analysis.ops import UPDATES, apply_index
from pipeline_kernels._passes.common.calls import calls_by_callee
from pipeline_kernels._passes.common.memory import layout_of


def describe_problems(module: ir.Module) -> str:
    """Empty where there is nothing to tune."""
    posing: dict[str, ir.Operation] = {}
    calls = calls_by_callee(module)
    for name, function in functions_by_name(module).items():
        for key in (PROBLEM.get(function) or ()) if name in calls else ():
            posing.setdefault(key, function)
    problems = ir.Module.create()
    with ir.InsertionPoint(problems.body):
        for function in dict.fromkeys(posing.values()):
            dispatch, original = function.clone().operation, calls[symbol_name(function)]
            SHADER.remove(dispatch)
            _fix_places(dispatch)
            _show_every_key(dispatch)
            _add_caller(dispatch, [layout_of(value) for value in (*original.operands, *original.results)])
    return str(problems.operation.get_asm(assume_verified=True)) if posing else ""


def read_problems(text: str, context: ir.Context) -> ir.Module:
    """The inverse of `describe_problems`, for this release's text or an earlier one's."""
    module = ir.Module.parse(text, context)
    with context, ir.Location.unknown():
        functions = functions_by_name(module).values()
        if old := [function for function in functions if _OLD_PLACEMENTS in function.attributes]:
            for caller in signature.entry_points(module):
                caller.erase()
            with ir.InsertionPoint(module.body):
                for dispatch in old:
                    _add_caller(dispatch, _upgrade(dispatch))
        verify_attributes(module)
    return module


def _add_caller(dispatch: ir.Operation, layouts: Sequence[Layout]) -> None:
    """An entry point that takes the weights as inputs. `layouts` are the arguments' and the results'."""
    name, types = f"call_{symbol_name(dispatch)}", dispatch.attributes["function_type"].value.inputs

    def body(*operands: ir.Value) -> list[ir.Value]:
        results = call(dispatch, list(operands))
        LAYOUT.set(results[0].owner, layouts[len(operands) :][: len(results)])
        return results

    caller = define_function(name, types, body, "public")
    signature.set_argument_attributes(caller, [LAYOUT.entry(layout) for layout in layouts[: len(types)]])


def _fix_places(dispatch: ir.Operation) -> None:
    """Gives updates indices of their own. OpsByName-up inputs would collide, and then no two runs agree."""
    for op in (op for op in top_level_ops(dispatch) if op.name in UPDATES):
        with before(op):
            for n in range(2, len(op.operands)):
                op.operands[n] = _first_places(op) if op.name == "tensor.scatter" else build.index(0)


def _first_places(scatter: ir.Operation) -> ir.Value:
    _, destination, indices = scatter.operands
    batch = shape_of(indices)[:-1]
    extents = [shape_of(destination)[axis] for axis in integers(scatter, "scatter_dims")]
    place = unflatten(flatten(space := variables("place", batch), batch), extents)

    def coordinate(index: Index) -> ir.Value:
        return build.generate(
            [*batch, 1],
            type_of(indices),
            lambda _: build.convert(apply_index(index, space), type_of(indices)),
        )

    return tensors.concat([coordinate(index) for index in place], len(batch))


def _show_every_key(dispatch: ir.Operation) -> None:
    """Attention starts and stops where inputs say, and made-up inputs would leave it nothing to time."""
    if (attention := Attention.find(dispatch)) is None:
        return
    logits = attention.logits.op
    for n, key in ((attention.first_key, 0), (attention.extent, attention.keys)):
        if n is not None:
            with before(logits):
                logits.operands[n] = _filled(shape_of(logits.operands[n]), key)


def _filled(shape: Sequence[int], key: int) -> ir.Value:
    return build.generate(shape, "i32", lambda _: build.scalar(key, "i32"))


# Up to release 0.2, a dispatch held its own placements, and these attributes had other names and forms.
_OLD_PLACEMENTS, _OLD_EXTENTS = "pipeline.placements", "pipeline.live"
_OLD_STEPS, _OLD_VISIBLE_KEYS = "pipeline.steps", "pipeline.extent"


def _upgrade(dispatch: ir.Operation) -> list[Layout]:
    """Gives a dispatch today's attributes, and returns its layouts."""
    old, ports = attributes_of(dispatch), signature.argument_attributes(dispatch)
    for name in old.keys() - {KERNEL.name}:
        if name.startswith("pipeline."):
            del dispatch.attributes[name]
    for port, box in zip(ports, old.get(_OLD_EXTENTS, ()), strict=False):
        port[EXTENTS.name] = _old_box(box)
    signature.set_argument_attributes(dispatch, ports)
    for op in top_level_ops(dispatch):
        for name, attribute in attributes_of(op).items():
            if name == _OLD_EXTENTS:
                op.attributes[EXTENTS.name] = ir.ArrayAttr.get([_old_box(box) for box in attribute])
            elif name == _OLD_STEPS:
                op.attributes[REDUCED_EXTENT.name] = _old_box(attribute[0])
            elif name == _OLD_VISIBLE_KEYS:
                op.attributes[VISIBLE_KEYS.name] = attribute
            else:
                continue
            del op.attributes[name]
    return [_old_layout(placement["layout"]) for placement in old[_OLD_PLACEMENTS]]


def _old_box(extents: ir.Attribute) -> ir.Attribute:
    """From `["s0 of 40", "4 of 4"]`."""
    return ir.StringAttr.get(" x ".join(f"[{extent.value}]" for extent in extents))


def _old_layout(fields: ir.Attribute) -> Layout:
    subaxes = tuple(Strided(*numbers) for numbers in fields["digits"])
    return Layout(fields["bits"].value, subaxes, fields["offset"].value, fields["is_part"].value)
