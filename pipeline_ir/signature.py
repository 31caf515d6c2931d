"""A module's entry points, and the attributes of a function's arguments and results."""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline_ir.traversal import body_of, terminator


def entry_points(module: ir.Module) -> list[ir.Operation]:
    """The module's public functions, in order."""
    return [
        op.operation for op in module.body.operations if op.operation.name == "func.func" and is_public(op)
    ]


def is_public(function: ir.Operation | ir.OpView) -> bool:
    return (
        "sym_visibility" not in function.attributes or function.attributes["sym_visibility"].value == "public"
    )


def argument_attributes(function: ir.Operation) -> list[dict[str, ir.Attribute]]:
    return _read(function, "arg_attrs", len(function.attributes["function_type"].value.inputs))


def result_attributes(function: ir.Operation) -> list[dict[str, ir.Attribute]]:
    return _read(function, "res_attrs", len(function.attributes["function_type"].value.results))


def set_argument_attributes(function: ir.Operation, attributes: list[dict[str, ir.Attribute]]) -> None:
    function.attributes["arg_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(port) for port in attributes])


def set_result_attributes(function: ir.Operation, attributes: list[dict[str, ir.Attribute]]) -> None:
    function.attributes["res_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(port) for port in attributes])


def update_type(function: ir.Operation) -> None:
    """Makes the function's type that of its arguments and of what it returns."""
    body = body_of(function)
    types = ([value.type for value in values] for values in (body.arguments, terminator(body).operands))
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))


def add_results(function: ir.Operation, results: Sequence[tuple[ir.Value, dict[str, ir.Attribute]]]) -> None:
    """After those that it has, each with its attributes."""
    own = zip(terminator(body_of(function)).operands, result_attributes(function), strict=True)
    set_results(function, [*own, *results])


def set_results(function: ir.Operation, results: Sequence[tuple[ir.Value, dict[str, ir.Attribute]]]) -> None:
    end = terminator(body_of(function))
    with ir.InsertionPoint(end), end.location:
        ir.Operation.create("func.return", [], [value for value, _ in results])
    end.erase()
    update_type(function)
    set_result_attributes(function, [port for _, port in results])


def _read(function: ir.Operation, key: str, count: int) -> list[dict[str, ir.Attribute]]:
    if key not in function.attributes:
        return [{} for _ in range(count)]
    return [{named.name: named.attr for named in port} for port in function.attributes[key]]
