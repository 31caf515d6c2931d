"""The gate at the end of every front end: it names all that cannot compile, at once."""

from collections.abc import Iterable, Iterator

from torch_mlir import ir

from pipeline._frontends.functions import functions
from pipeline._frontends.torch_values import is_dynamic, torch_name
from pipeline_errors import CompileError
from pipeline_ir import signature
from pipeline_ir.context import describe_error
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.locations import describe_location
from pipeline_ir.remembering import remembered
from pipeline_ir.traversal import body_of, nested_ops, symbol_name

_DIALECTS = ("func", "arith", "math", "linalg", "tensor", "quant", "affine")
_ONLY_IN_BODIES = ("scf.for", "scf.if", "scf.yield", "cf.assert")
# What feeds a torch op that was not lowered is left over with it, and says nothing new.
_PLUMBING = ("torch_c.", "torch.constant.", "torch.prim.List", "torch.vtensor.literal")
_WITHOUT_SIZES = " on dynamic dimensions: give them fixed sizes with --shape"
_MOST_LINES = 20


def check_structure(module: ir.Module) -> None:
    """What must hold before anything is rewritten: entry points have a body, and bodies are one block."""
    entries = signature.entry_points(module)
    for function in [*entries, *functions(module)]:
        if (blocks := len(function.regions[0].blocks)) != 1:
            problem = "has branches, and control flow is not supported" if blocks else "has no body"
            raise CompileError(f"{describe_location(function.location)}: @{symbol_name(function)} {problem}")


def check_legal(module: ir.Module, *, dynamic: bool = False) -> None:
    """With `dynamic`, sizes may be unknown, and a function may check them."""
    refuse(_problems(module, dynamic))
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise CompileError(describe_error(error)) from None


def refuse(problems: Iterable[tuple[str, ir.Location]]) -> None:
    """Raises one error for all the problems, if there are any."""
    places: dict[str, list[ir.Location]] = {}
    for problem, location in problems:
        places.setdefault(problem, []).append(location)
    lines = [
        f"{describe_location(first)}: {problem}" + (f" (and {len(others)} more)" if others else "")
        for problem, (first, *others) in places.items()
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} other problems"]
    if lines:
        raise CompileError("\n".join(lines))


def _problems(module: ir.Module, dynamic: bool) -> Iterator[tuple[str, ir.Location]]:
    defined = {symbol_name(function): function for function in functions(module)}
    illegal = [
        op for function in defined.values() for op in nested_ops(function) if not _is_legal(op, defined)
    ]
    if dynamic:
        illegal = [op for op in illegal if op.name != "cf.assert"]
    causes = [op for op in illegal if not op.name.startswith(_PLUMBING) and _is_legal(op.parent, defined)]
    for op in causes or illegal:
        name = f"a call of @{op.attributes['callee'].value}" if op.name == "func.call" else torch_name(op)
        is_unsized = dynamic and any(map(is_dynamic, [*op.operands, *op.results]))
        yield f"{name} is not supported{_WITHOUT_SIZES if is_unsized else ''}", op.location
    if illegal:
        return
    for function in defined.values():
        body = body_of(function)
        for value in [*body.arguments, *(result for op in body.operations for result in op.results)]:
            if problem := _type_problem(value.type, dynamic):
                yield problem, value.location


def _is_legal(op: ir.Operation, defined: dict[str, ir.Operation]) -> bool:
    if op.name == "func.call":
        return op.attributes["callee"].value in defined
    if op.name in _ONLY_IN_BODIES:
        while op.name.startswith(("scf.", "cf.")):
            op = op.parent
        return op.name != "func.func"
    return op.name.partition(".")[0] in _DIALECTS


@remembered
def _type_problem(type_: ir.Type, dynamic: bool) -> str | None:
    if not isinstance(type_, ir.RankedTensorType):
        is_scalar = isinstance(type_, ir.IntegerType | ir.FloatType | ir.IndexType)
        return None if is_scalar else f"the type {type_} is not supported: values must be ranked tensors"
    if not type_.has_static_shape and not dynamic:
        return "a shape that depends on the data is not supported"
    if isinstance(type_.element_type, ir.IntegerType | ir.FloatType | ir.ComplexType):
        try:
            dtype_of(type_.element_type)
        except CompileError as error:
            return str(error)
    return None
