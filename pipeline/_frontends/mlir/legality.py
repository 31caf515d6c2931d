"""The gate at the end of an import. It names all that cannot compile, at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import filterfalse

from torch_mlir import ir

from pipeline._frontends.common.functions import functions, module_ops, return_of
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.torch_values import is_dynamic, torch_name
from pipeline._tensor_ops import kept
from pipeline._tensor_ops.opaque import admits
from pipeline_errors import CompileError
from pipeline_ir import signature
from pipeline_ir.context import describe_error
from pipeline_ir.control import CONTROL_OPS, graph_blocks
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.locations import describe_location, describe_problems
from pipeline_ir.opaque import is_opaque, is_unregistered, opaque_ops
from pipeline_ir.remembering import remembered
from pipeline_ir.traversal import nested_ops, producer, symbol_name, users

_DIALECTS = ("func", "arith", "math", "linalg", "tensor", "quant", "affine")
_OTHER_OPS = (*CONTROL_OPS, "scf.condition", "scf.yield", "cf.assert", kept.START, kept.END)
# What feeds a torch op that was not lowered is left over with it, and says nothing new.
_PLUMBING = ("torch_c.", "torch.constant.", "torch.prim.List", "torch.vtensor.literal")
_WITHOUT_SIZES = " on dynamic dimensions: give them fixed sizes with --shape"


def check_structure(module: ir.Module) -> None:
    """What must hold before anything is rewritten: entry points have a body, and bodies are one block."""
    entries = signature.entry_points(module)
    for function in [*entries, *functions(module)]:
        if (blocks := len(function.regions[0].blocks)) != 1:
            problem = "has several blocks: write its control flow with scf" if blocks else "has no body"
            raise CompileError(f"{describe_location(function.location)}: @{symbol_name(function)} {problem}")
        if (last := return_of(function)).name != "func.return":
            raise CompileError(f"{describe_location(last.location)}: a function must end in func.return")


def refuse_unknown_elements(module: ir.Module) -> None:
    """Before a pass meets an op on a type that nothing here can hold. StableHLO may have complex numbers."""
    for op in filterfalse(is_unregistered, module_ops(module)):
        types = [value.type for value in (*op.operands, *op.results)]
        tensors = [type_ for type_ in types if isinstance(type_, ir.RankedTensorType)]
        if op.name.removeprefix(f"{pending.DEFERRED}.").startswith(("stablehlo.", "chlo.")):
            tensors = [type_ for type_ in tensors if not isinstance(type_.element_type, ir.ComplexType)]
        if len(op.results) and (problem := next(filter(None, map(_element_problem, tensors)), None)):
            pending.refuse(op, f"{op.name}: {problem}")


@contextmanager
def with_refusals(module: ir.Module) -> Iterator[None]:
    """An error that ends the lowering also names the ops that were refused until then."""
    try:
        yield
    except CompileError as error:
        refused = [op for op in nested_ops(module.operation) if op.name == pending.REFUSED]
        lines = describe_problems((_why(op, dynamic=False), op.location) for op in refused)
        raise type(error)("\n".join([*lines, str(error)])) from None


def check_legal(module: ir.Module, *, dynamic: bool = False) -> None:
    """With `dynamic`, sizes may be unknown."""
    refuse(_problems(module, dynamic))
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise CompileError(describe_error(error)) from None


def refuse(problems: Iterable[tuple[str, ir.Location]]) -> None:
    """Raises one error for all the problems, if there are any."""
    if lines := describe_problems(problems):
        raise CompileError("\n".join(lines))


def _problems(module: ir.Module, dynamic: bool) -> Iterator[tuple[str, ir.Location]]:
    defined = {symbol_name(function): function for function in functions(module)}
    illegal = [
        op for function in defined.values() for op in nested_ops(function) if not _is_legal(op, defined)
    ]
    if dynamic:
        illegal = [op for op in illegal if not pending.is_deferred(op)]
    if any(map(is_opaque, illegal)):
        admitted = (op for op in opaque_ops(module.operation) if admits(op.name))
        staying = {inner for op in admitted for inner in nested_ops(op)}
        illegal = [op for op in illegal if op not in staying]
    causes = [op for op in illegal if not op.name.startswith(_PLUMBING) and _is_legal(op.parent, defined)]
    # Outside a function, no pattern would find it.
    for op in [*(causes or illegal), *filter(is_opaque, (op.operation for op in module.body.operations))]:
        yield _why(op, dynamic), op.location
    if illegal:
        yield from _without_kernels(module)
        return
    for body in (block for function in defined.values() for block in graph_blocks(function)):
        for value in [*body.arguments, *(result for op in body.operations for result in op.results)]:
            if (problem := _type_problem(value.type, dynamic)) and not _is_passed_within(value):
                yield problem, value.location


def _is_passed_within(value: ir.Value) -> bool:
    """Between opaque ops it may have any type, such as a token. Between deferred ones it may be complex."""
    ends = [source, *users(value)] if (source := producer(value)) else []
    return bool(ends) and (all(map(is_opaque, ends)) or all(map(pending.is_deferred, ends)))


def _without_kernels(module: ir.Module) -> Iterator[tuple[str, ir.Location]]:
    """The back end would refuse these next."""
    from pipeline_kernels import BODY_OPS

    for op in nested_ops(module.operation):
        if op.name.startswith(("arith.", "math.")) and op.name not in BODY_OPS:
            yield f"{op.name} is not supported on a device", op.location


def _why(op: ir.Operation, dynamic: bool) -> str:
    if op.name == pending.REFUSED:
        return str(op.attributes["reason"].value)
    name = (
        f"a call of @{op.attributes['callee'].value}" if op.name == "func.call" else torch_name(op) or op.name
    )
    is_unsized = dynamic and not is_unregistered(op) and any(map(is_dynamic, [*op.operands, *op.results]))
    return f"{name} is not supported{_WITHOUT_SIZES if is_unsized else ''}"


def _is_legal(op: ir.Operation, defined: dict[str, ir.Operation]) -> bool:
    if op.name == "func.call":
        return op.attributes["callee"].value in defined
    return op.name.partition(".")[0] in _DIALECTS or op.name in _OTHER_OPS


@remembered
def _type_problem(type_: ir.Type, dynamic: bool) -> str | None:
    if not isinstance(type_, ir.RankedTensorType):
        is_scalar = isinstance(type_, ir.IntegerType | ir.FloatType | ir.IndexType)
        return None if is_scalar else f"the type {type_} is not supported: values must be ranked tensors"
    if not type_.has_static_shape and not dynamic:
        return "a shape that depends on the data is not supported"
    return _element_problem(type_)


@remembered
def _element_problem(type_: ir.Type) -> str | None:
    if isinstance(type_.element_type, ir.IntegerType | ir.FloatType | ir.ComplexType):
        try:
            dtype_of(type_.element_type)
        except CompileError as error:
            return str(error)
    is_unknown = isinstance(type_.element_type, ir.OpaqueType)
    return f"the element type {type_.element_type} is not supported" if is_unknown else None
