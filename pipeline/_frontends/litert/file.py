"""Reading a `.tflite` file: its subgraphs, their operators and its signatures."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from pipeline._frontends.common.problems import MalformedError
from pipeline._frontends.litert.tensors import Tensors, item, listed, names_of, text

_BUILTINS = names_of(schema.BuiltinOperator)


@dataclass(frozen=True)
class Operator:
    op: str
    is_custom: bool
    version: int
    options: Any
    # Positions among the subgraph's tensors. An input that is left out is -1.
    inputs: Sequence[int]
    outputs: Sequence[int]
    intermediates: Sequence[int]


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: Tensors
    operators: Sequence[Operator]
    inputs: Sequence[int]
    outputs: Sequence[int]


@dataclass(frozen=True)
class Signature:
    # None for the first subgraph of a file that has no signatures.
    key: str | None
    subgraph: Subgraph
    # Tensors, by the names that callers use.
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(frozen=True)
class LiteRTModel:
    subgraphs: Sequence[Subgraph]
    signatures: Sequence[Signature]


def read_model(path: Path) -> LiteRTModel:
    data = path.read_bytes()
    if not schema.Model.ModelBufferHasIdentifier(data, 0):
        raise MalformedError(f"{path} is not a LiteRT model: it lacks the mark TFL3")
    try:
        model = schema.ModelT.InitFromPackedBuf(data)
    except (struct.error, IndexError, OverflowError, TypeError, ValueError):
        raise MalformedError(f"{path} is truncated or damaged") from None
    subgraphs = [_read_subgraph(table, model, data) for table in listed(model.subgraphs)]
    signatures = [_read_signature(table, subgraphs) for table in listed(model.signatureDefs)]
    return LiteRTModel(subgraphs, signatures or [_default_signature(item(subgraphs, 0, "subgraph"))])


def _read_subgraph(table: Any, model: Any, data: bytes) -> Subgraph:
    operators = [_read_operator(operator, model) for operator in listed(table.operators)]
    tensors = Tensors(listed(table.tensors), listed(model.buffers), data)
    return Subgraph(tensors, operators, listed(table.inputs), listed(table.outputs))


def _read_operator(table: Any, model: Any) -> Operator:
    code = item(listed(model.operatorCodes), table.opcodeIndex, "operator code")
    # The first 127 ops may be in a byte of their own.
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if is_custom := number == schema.BuiltinOperator.CUSTOM:
        op, options = text(code.customCode), bytes(listed(table.customOptions))
    else:
        op, options = (
            _BUILTINS.get(number, f"BUILTIN_{number}"),
            table.builtinOptions or table.builtinOptions2,
        )
    tensors = map(listed, (table.inputs, table.outputs, table.intermediates))
    return Operator(op, is_custom, code.version, options, *tensors)


def _read_signature(table: Any, subgraphs: Sequence[Subgraph]) -> Signature:
    inputs, outputs = (
        {text(port.name): port.tensorIndex for port in listed(ports)}
        for ports in (table.inputs, table.outputs)
    )
    return Signature(
        text(table.signatureKey), item(subgraphs, table.subgraphIndex, "subgraph"), inputs, outputs
    )


def _default_signature(subgraph: Subgraph) -> Signature:
    inputs, outputs = (
        {subgraph.tensors.name(index): index for index in indices}
        for indices in (subgraph.inputs, subgraph.outputs)
    )
    return Signature(None, subgraph, inputs, outputs)
