"""Calls of ops that this process has not registered, rebuilt from what the file records of each.

Each becomes a call of one op of ours, which can only be traced. A description in JSON holds the rest.
"""

import json
from typing import Any

import torch
from torch._export.serde import schema
from torch._export.serde.serialize import deserialize_scalar_type

from pipeline._frontends.pytorch.archive.names import is_unregistered
from pipeline._frontends.pytorch.nodes import define_op
from pipeline._tensor_ops.opaque import admits
from pipeline_errors import CompileError
from pipeline_ir.opaque import opaque_name

_PLAIN = (
    *("as_int", "as_ints", "as_int_lists", "as_float", "as_floats", "as_float_lists"),
    *("as_bool", "as_bools", "as_string", "as_strings"),
)


def _results(tensors: list[torch.Tensor], description: str) -> list[torch.Tensor]:
    """A size is a number, or the position of an operand and one of its axes."""
    return [
        torch.empty(
            [size if isinstance(size, int) else tensors[size[0]].shape[size[1]] for size in shape],
            dtype=getattr(torch, dtype),
        )
        for shape, dtype in json.loads(description)["results"]
    ]


SAVED_CALL = define_op("saved_call(Tensor[] tensors, str description) -> Tensor[]", _results)


def replace_unregistered_ops(graph: schema.Graph) -> None:
    """In place, and in the graphs that its nodes call. One error names all that cannot be replaced."""
    read = set(_names_in([graph.outputs, [named.arg for node in graph.nodes for named in node.inputs]]))
    names = [_name_of(node.target) for node in graph.nodes if is_unregistered(node.target)]
    causes = []
    for node in graph.nodes:
        try:
            for named in node.inputs:
                if named.arg.type == "as_graph":
                    replace_unregistered_ops(named.arg.value.graph)
                elif named.arg.type == "as_operator" and is_unregistered(named.arg.value):
                    raise _refusal(named.arg.value, "changes a tensor or has other effects")
            if is_unregistered(node.target):
                _replace(node, graph, is_read=not read.isdisjoint(_names_in(node.outputs)))
        except CompileError as error:
            causes.append(str(error))
    if causes:
        others = (name for name in names if not any(cause.startswith(f"{name} ") for cause in causes))
        causes += [f"{name} is not supported" for name in others if not admits(opaque_name(name))]
        raise CompileError("\n".join(dict.fromkeys(causes)))


def _replace(node: schema.Node, graph: schema.Graph, *, is_read: bool) -> None:
    target, operands = node.target, _names_in([named.arg for named in node.inputs])
    name, overload = _name_of(target), target.rpartition(".")[2]
    # The file does not say whether an op changes its operands. These are the signs that it may.
    if not is_read or name.endswith("_") or "out" in overload:
        raise _refusal(target, "may change a tensor or have other effects")
    if any(output.type not in ("as_tensor", "as_tensors") for output in node.outputs):
        raise _refusal(target, "gives something other than tensors")
    axes = {
        size.value.expr_str: [position, axis]
        for position, operand in enumerate(operands)
        for axis, size in enumerate(graph.tensor_values[operand].sizes)
        if size.type == "as_expr"
    }
    results = []
    for meta in map(graph.tensor_values.__getitem__, _names_in(node.outputs)):
        shape = [
            size.value if size.type == "as_int" else axes.get(size.value.expr_str) for size in meta.sizes
        ]
        if None in shape:
            raise _refusal(target, "gives a dynamic size that none of its operands has")
        results.append([shape, _dtype_name(meta.dtype)])
    arguments = {named.name: _plain(named.arg, operands, target) for named in node.inputs}
    description = json.dumps({"name": name, "overload": overload, "arguments": arguments, "results": results})
    node.target, node.name = f"torch.ops.{SAVED_CALL}", None
    node.outputs = [_tensors(_names_in(node.outputs))]
    node.inputs = [
        schema.NamedArgument("tensors", _tensors(operands)),
        schema.NamedArgument("description", schema.Argument.create(as_string=description)),
    ]


def _plain(argument: Any, operands: list[str], target: str) -> Any:
    if isinstance(argument, list):
        return [_plain(item, operands, target) for item in argument]
    if isinstance(argument, schema.TensorArgument):
        return {"tensor": operands.index(argument.name)}
    if (kind := str(argument.type)) == "as_scalar_type":
        return {"dtype": _dtype_name(argument.value)}
    if "tensor" in kind:
        return _plain(argument.value, operands, target)
    if kind not in (*_PLAIN, "as_none"):
        raise _refusal(target, f"takes a {kind.removeprefix('as_')}")
    return None if kind == "as_none" else argument.value


def _names_in(argument: Any) -> list[str]:
    """Of the tensors in an argument, or in lists of those."""
    if isinstance(argument, list):
        return [name for item in argument for name in _names_in(item)]
    if isinstance(argument, schema.TensorArgument):
        return [argument.name]
    return _names_in(argument.value) if "tensor" in argument.type else []


def _tensors(names: list[str]) -> schema.Argument:
    return schema.Argument.create(as_tensors=list(map(schema.TensorArgument, names)))


def _dtype_name(code: Any) -> str:
    return str(deserialize_scalar_type(code)).removeprefix("torch.")


def _name_of(target: str) -> str:
    return target.removeprefix("torch.ops.").rpartition(".")[0]


def _refusal(target: str, cause: str) -> CompileError:
    return CompileError(
        f"{_name_of(target):.200} is not supported: it is not registered here, and {cause}. "
        "Import the library that defines it, in Python or in a plugin"
    )
