"""What JAX writes: its portable artifacts, its text, its `Exported` objects, and the names in them."""

import re
from typing import Any

import numpy as np
from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

from pipeline._frontends.mlir.pending import DIMENSIONS
from pipeline._frontends.mlir.stablehlo.node import enum, name_of
from pipeline_errors import ModelError
from pipeline_ir import build, signature
from pipeline_ir.attributes import NAME
from pipeline_ir.constants import make_attribute
from pipeline_ir.traversal import arguments_of, body_of, functions_by_name, producer, top_level_ops

_PORTABLE_PRODUCER = b"StableHLO_v"
_GLOBAL = "jax.global_constant"
# Our MLIR has no Shardy, and so cannot parse its ops' own syntax. On one device they do nothing.
_MESH = re.compile(rb"^ *sdy\.mesh .*$", re.MULTILINE)
_CONSTRAINT = re.compile(rb"= sdy\.(?:sharding_constraint|reshard) (%[\w#.]+) <.*\]\s*(?:,[^>]*)?> ")


def is_portable_artifact(start: bytes) -> bool:
    return start.startswith(b"ML\xefR") and _PORTABLE_PRODUCER in start[:32]


def read_portable_artifact(data: bytes, name: str) -> ir.Module:
    """What `jax.export` and `stablehlo-translate --serialize` write."""
    try:
        return _stablehlo.deserialize_portable_artifact(ir.Context.current, data)
    except (ValueError, ir.MLIRError):
        newest = _stablehlo.get_current_version()
        cause = (
            "has Shardy's ops"
            if b"\0sdy\0" in data
            else f"is damaged, or is of a StableHLO newer than {newest}"
        )
        raise ModelError(
            f"{name} {cause}. From JAX, save the text of exported.mlir_module() instead"
        ) from None


def has_shardy(start: bytes) -> bool:
    return b"  sdy.mesh @" in start


def without_shardy(text: bytes) -> bytes:
    """With the same line numbers."""
    return (
        _CONSTRAINT.sub(rb"= stablehlo.optimization_barrier \1 ", _MESH.sub(b"", text))
        if has_shardy(text)
        else text
    )


def read_exported(exported: Any) -> ir.Module:
    """A `jax.export.Exported`. Its own module lacks the arguments that are not used, and this has them."""
    data = bytes(exported.mlir_module_serialized)
    if b"\0sdy\0" in data:
        module = ir.Module.parse(without_shardy(exported.mlir_module().encode()))
    else:
        module = read_portable_artifact(data, "the export")
    main, kept = functions_by_name(module)["main"], list(exported.module_kept_var_idx)
    if len(kept) < len(exported.in_avals):
        body, ports = body_of(main), signature.argument_attributes(main)
        used = len(ports) - len(kept)
        olds, attributes = list(body.arguments), ports[:used]
        for old in olds[:used]:
            old.replace_all_uses_with(body.add_argument(old.type, old.location))
        for position, leaf in enumerate(exported.in_avals):
            if position in kept:
                old = olds[used + kept.index(position)]
                attributes.append(ports[old.arg_number])
                old.replace_all_uses_with(body.add_argument(old.type, old.location))
            else:
                attributes.append({})
                body.add_argument(_type_of(leaf), ir.Location.unknown())
        for _ in olds:
            body.erase_argument(0)
        signature.update_type(main)
        signature.set_argument_attributes(main, attributes)
    return module


def _type_of(leaf: Any) -> ir.Type:
    """A random key is two words."""
    if not isinstance(leaf.dtype, np.dtype):
        return build.tensor_type([*leaf.shape, 2], ir.IntegerType.get_unsigned(32))
    is_unsigned = leaf.dtype.kind == "u"
    return build.tensor_type(
        leaf.shape, ir.IntegerType.get_unsigned(leaf.dtype.itemsize * 8) if is_unsigned else leaf.dtype
    )


def adopt_jax_interface(module: ir.Module) -> None:
    """`cache['k']` is named `cache.k`, and `result[1]['k']` is `1.k`. A symbolic size keeps its name."""
    functions = functions_by_name(module)
    main = functions.get("main")
    if main is None or not any("jax.result_info" in port for port in signature.result_attributes(main)):
        return
    calls = [op for op in top_level_ops(main) if op.name == "func.call"]
    paths = {argument: getattr(argument.location, "name_str", "") for argument in arguments_of(main)}
    symbols: dict[ir.Value, str] = {}
    # With symbolic sizes, `main` only finds and checks them, and another function has the names.
    for call in calls[-1:] if not any(paths.values()) else []:
        callee = functions[call.attributes["callee"].value]
        ports = zip(call.operands, arguments_of(callee), signature.argument_attributes(callee), strict=True)
        for operand, argument, port in ports:
            paths[operand] = getattr(argument.location, "name_str", "")
            symbols |= {operand: port[_GLOBAL].value} if _GLOBAL in port else {}
    inputs, dimensions = signature.argument_attributes(main), _dimension_names(main, symbols)
    _name(inputs, [paths[argument] for argument in arguments_of(main)])
    for argument, port in zip(arguments_of(main), inputs, strict=True):
        if argument in dimensions:
            port[DIMENSIONS] = ir.StringAttr.get(" ".join(dimensions[argument]))
    outputs = signature.result_attributes(main)
    _name(
        outputs,
        [
            port["jax.result_info"].value.removeprefix("result") if "jax.result_info" in port else ""
            for port in outputs
        ],
    )
    signature.set_result_attributes(main, outputs)
    if inputs and _GLOBAL in inputs[0] and inputs[0][_GLOBAL].value == "_platform_index":
        _take_first_platform(main)
        del inputs[0]
    signature.set_argument_attributes(main, inputs)


def _name(ports: list[dict[str, ir.Attribute]], paths: list[str]) -> None:
    """A path of positions alone says no more than the port's own position."""
    names = [".".join(re.findall(r"\w+", path)) for path in paths]
    for port, name in zip(ports, names, strict=True):
        if not re.fullmatch(r"[\d.]*", name) and names.count(name) == 1 and not NAME.is_on(port):
            NAME.set(port, name)


def _dimension_names(main: ir.Operation, symbols: dict[ir.Value, str]) -> dict[ir.Value, list[str]]:
    """For each argument with a `?` that is one symbol: the symbol's first source, or asserted to equal it."""
    for assertion in (op for op in top_level_ops(main) if name_of(op) == "@shape_assertion"):
        comparison = producer(assertion.operands[0], "stablehlo.compare")
        if (
            comparison
            and enum(comparison, "comparison_direction") == "EQ"
            and comparison.operands[1] in symbols
        ):
            symbols.setdefault(comparison.operands[0], symbols[comparison.operands[1]])
    found: dict[ir.Value, list[str]] = {}
    for size, name in symbols.items():
        widening = producer(size, "stablehlo.convert")
        if query := producer(widening.operands[0] if widening else size, "stablehlo.get_dimension_size"):
            tensor = query.operands[0]
            found.setdefault(tensor, ["?"] * tensor.type.rank)[query.attributes["dimension"].value] = name
    return found


def _take_first_platform(main: ir.Operation) -> None:
    """An export for several platforms computes the same on each."""
    body = body_of(main)
    with ir.InsertionPoint.at_block_begin(body), main.location:
        zero = make_attribute(np.zeros((), f"int{body.arguments[0].type.element_type.width}"))
        body.arguments[0].replace_all_uses_with(
            build.create("stablehlo.constant", zero.type, [], {"value": zero})
        )
    body.erase_argument(0)
    signature.update_type(main)
