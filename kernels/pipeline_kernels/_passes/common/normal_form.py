"""Normal form: the few ops that every pass after `normalize` knows.

A tensor op is a `linalg.generic`, a view (a reshape or a static slice), a pad, a concat, or an update
(`tensor.insert_slice` or `tensor.scatter`). Shapes are static, and bodies hold only ops that a kernel has.
An opaque op that has a plugin's kernel stays as it is.
`_analysis/control.py` has the form of loops and branches.
"""

from collections.abc import Iterable

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.attributes import REGION
from pipeline_ir.control import blocks_of, function_of
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.locations import describe_location
from pipeline_ir.remembering import remembered
from pipeline_ir.traversal import arguments_of, integers, is_used, nested_ops, returned_values
from pipeline_ir.values import element_name, is_tensor, shape_of
from pipeline_kernels._analysis.control import Control
from pipeline_kernels._analysis.custom import is_custom
from pipeline_kernels._analysis.ops import UPDATES, VIEWS, Generic
from pipeline_kernels._codegen.elements import BODY_OPS
from pipeline_kernels._passes.common.calls import callee_name

_TENSOR_OPS = (*VIEWS, *UPDATES, "linalg.generic", "tensor.concat", "tensor.empty", "tensor.pad")


def refuse(problems: Iterable[str]) -> None:
    """Raises one error for all the problems, if there are any."""
    if distinct := dict.fromkeys(problems):
        raise CompileError("\n".join(distinct))


def signature_problems(entry: ir.Operation) -> list[str]:
    signature = [*arguments_of(entry), *returned_values(entry)]
    reasons = [] if all(map(is_tensor, signature)) else ["an argument or a result is not a tensor"]
    reasons += filter(None, (_type_problem(value.type) for value in signature))
    return [f"{describe_location(entry.location)}: {reason}" for reason in reasons]


def op_problems(ops: Iterable[ir.Operation]) -> list[str]:
    """Why some of a function's top-level ops are not in normal form."""
    reasons = []
    for top in ops:
        if is_outlined(top) or is_custom(top):
            continue
        for op in nested_ops(top):
            if op.name == "affine.apply" and not _is_linear(op.attributes["map"].value.results[0]):
                reasons.append((op, "affine.apply multiplies or divides by a symbol"))
            allowed = op.name in BODY_OPS and (op != top or _may_stand_alone(op))
            if not (allowed or (op == top and op.name in _TENSOR_OPS)):
                place = " outside a linalg op" if op.name in BODY_OPS else ""
                reasons.append((op, f"{op.name} cannot be compiled{place}"))
            reasons += [
                (op, reason)
                for value in op.results
                if (reason := _type_problem(value.type)) and is_used(value)
            ]
        if (generic := Generic.of(top)) and (reason := _output_problem(generic)):
            reasons.append((top, reason))
        if top.name == "tensor.insert_slice" and build.DYNAMIC in integers(top, "static_strides"):
            reasons.append((top, "tensor.insert_slice has strides that are not constant"))
        if top.name == "tensor.pad" and len(top.operands) > 1:
            reasons.append((top, "tensor.pad has amounts that are not constant"))
    return [f"{describe_location(op.location)}: {reason}" for op, reason in reasons]


def is_outlined(op: ir.Operation) -> bool:
    """Whether it is a loop or a branch in normal form."""
    if (control := Control.of(op)) is None or not control.calls:
        return False
    table = ir.SymbolTable(function_of(op).parent)
    steps = [len(block.operations) for block in blocks_of(op)[op.name == "scf.while" :]]
    is_call = steps == [2] * len(control.calls) and all(
        REGION.is_on(table[callee_name(x)]) for x in control.calls
    )
    return is_call and (control.word is not None or control.count is not None)


def _may_stand_alone(op: ir.Operation) -> bool:
    """Outside a body, a scalar op must give a scalar, which its readers compute for themselves."""
    is_scalar = len(op.results) > 0 and not len(op.regions) and not is_tensor(op.results[0])
    return is_scalar or op.name == "arith.constant"


def _is_linear(expr: ir.AffineExpr) -> bool:
    if not isinstance(expr, ir.AffineBinaryExpr):
        return True
    is_scaling = isinstance(expr, ir.AffineAddExpr) or isinstance(expr.rhs, ir.AffineConstantExpr)
    return is_scaling and _is_linear(expr.lhs) and _is_linear(expr.rhs)


@remembered
def _type_problem(type_: ir.Type) -> str | None:
    if isinstance(type_, ir.RankedTensorType) and not type_.has_static_shape:
        return f"{type_} has a dynamic shape"
    try:
        dtype_of(element_name(type_))
    except CompileError as error:
        return str(error)
    return None


def _output_problem(generic: Generic) -> str | None:
    """Each output element is computed by one invocation, so no two points of the loops may be one element."""
    outputs = generic.loop_numbers[generic.first_output :]
    for loops, result in zip(outputs, generic.op.results, strict=True):
        moving = [loop for loop, size in zip(loops, shape_of(result), strict=True) if size != 1]
        kept = {loop for loop in outputs[0] if loop is not None and generic.loop_sizes[loop] != 1}
        if len(set(moving)) != len(moving) or set(moving) != kept:
            return "linalg.generic has an output map that is not a permutation of its parallel loops"
    return None
