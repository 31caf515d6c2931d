"""Arguments and results that are no tensors. A number crosses with rank 0, and a token not at all."""

from torch_mlir import ir

from pipeline._frontends.common.functions import return_of
from pipeline_ir import build, signature
from pipeline_ir.editing import before, retype
from pipeline_ir.signature import update_type
from pipeline_ir.traversal import arguments_of, body_of, is_used, top_level_ops

_TOKEN = "!stablehlo.token"
_ORDERING = ("stablehlo.after_all", "stablehlo.create_token")
# With the builtin type that torch-mlir converts each to and from.
_TORCH_NUMBERS = {"!torch.int": "i64", "!torch.float": "f64", "!torch.bool": "i1"}


def legalize_ports(module: ir.Module) -> None:
    for function in signature.entry_points(module):
        _drop_tokens(function)
        for argument in arguments_of(function):
            if element := _element_for(argument.type):
                retype(argument, build.tensor_type([], element), _number_in)
        end = return_of(function)
        for position, result in enumerate(end.operands):
            if element := _element_for(result.type):
                with before(end):
                    end.operands[position] = _tensor_of(result, element)
        update_type(function)


def _element_for(type_: ir.Type) -> str | None:
    if isinstance(type_, ir.ShapedType):
        return None
    if isinstance(type_, ir.IntegerType | ir.FloatType):
        return str(type_)
    return "i64" if isinstance(type_, ir.IndexType) else _TORCH_NUMBERS.get(str(type_))


def _number_in(tensor: ir.Value, type_: ir.Type) -> ir.Value:
    number = build.extract(tensor, [])
    if str(type_) in _TORCH_NUMBERS:
        return build.create(f"torch_c.from_{number.type}", type_, [number])
    return build.convert(number, type_)


def _tensor_of(number: ir.Value, element: str) -> ir.Value:
    if str(number.type) in _TORCH_NUMBERS:
        number = build.create(f"torch_c.to_{element}", build.as_type(element), [number])
    return build.fill([], build.convert(number, element))


def _drop_tokens(function: ir.Operation) -> None:
    """A token only orders effects. One that an effect still reads stays, and is refused."""
    results = list(zip(return_of(function).operands, signature.result_attributes(function), strict=True))
    kept = [(value, port) for value, port in results if not _is_token(value)]
    if len(kept) < len(results):
        signature.set_results(function, kept)
    for op in reversed(top_level_ops(function)):
        if op.name in _ORDERING and not is_used(op.result):
            op.erase()
    ports = signature.argument_attributes(function)
    for argument in reversed(arguments_of(function)):
        if _is_token(argument) and not is_used(argument):
            del ports[argument.arg_number]
            body_of(function).erase_argument(argument.arg_number)
            signature.set_argument_attributes(function, ports)


def _is_token(value: ir.Value) -> bool:
    return not isinstance(value.type, ir.ShapedType) and str(value.type) == _TOKEN
