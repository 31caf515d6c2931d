"""Reading a `.tflite` file: its subgraphs, their operators and its signatures."""

import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from pipeline._frontends.common.problems import MalformedError
from pipeline._frontends.litert.tensors import Tensors, item, listed, names_of, stored_bytes, text

_BUILTINS = names_of(schema.BuiltinOperator)
# The options that name an op's subgraphs.
_CALLEES = {
    "CALL_ONCE": ("initSubgraphIndex",),
    "IF": ("thenSubgraphIndex", "elseSubgraphIndex"),
    "STABLEHLO_CASE": ("branchSubgraphIndices",),
    "STABLEHLO_COMPOSITE": ("decompositionSubgraphIndex",),
    "STABLEHLO_WHILE": ("condSubgraphIndex", "bodySubgraphIndex"),
    "WHILE": ("condSubgraphIndex", "bodySubgraphIndex"),
}
_DEEPEST_NESTING = 32
_MOST_OPERATORS = 1_000_000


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
    # The numbers of the subgraphs that it runs.
    callees: Sequence[int] = ()

    @property
    def is_plain(self) -> bool:
        """A builtin with no fused activation."""
        return not self.is_custom and not getattr(self.options, "fusedActivationFunction", 0)

    @property
    def arguments(self) -> Sequence[int]:
        """The inputs that its subgraphs take. A branch's first only picks the side."""
        return self.inputs[1:] if self.op in ("IF", "STABLEHLO_CASE") else self.inputs


@dataclass(frozen=True, eq=False)
class Subgraph:
    number: int
    tensors: Tensors
    operators: Sequence[Operator]
    inputs: Sequence[int]
    outputs: Sequence[int]

    @cached_property
    def _producers(self) -> dict[int, Operator]:
        return {index: operator for operator in self.operators for index in operator.outputs}

    def operands_of(self, index: int, op: str, count: int) -> Sequence[int]:
        """The inputs of the operator that gives this tensor, if it is such an op with so many. Else none."""
        operator = self._producers.get(index)
        if operator is None or not operator.is_plain or -1 in operator.inputs:
            return ()
        return operator.inputs if (operator.op, len(operator.inputs)) == (op, count) else ()

    def needed(self, outputs: Iterable[int], has_effects: Callable[[Operator], bool]) -> list[Operator]:
        """The operators that these tensors and the effects depend on, in the order in which they run."""
        wanted, found = set(outputs), []
        for operator in reversed(self.operators):
            if wanted.intersection(operator.outputs) or has_effects(operator):
                wanted.update(operator.inputs)
                found.append(operator)
        return found[::-1]


@dataclass(frozen=True)
class Signature:
    key: str
    subgraph: Subgraph
    # Tensors, by the names that callers use, in the subgraph's order.
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(frozen=True)
class LiteRTModel:
    # The schema's `ModelT`, and the file that its arrays are views of.
    table: Any
    data: bytes
    subgraphs: Sequence[Subgraph]
    signatures: Sequence[Signature]

    def subgraph(self, number: int) -> Subgraph:
        return item(self.subgraphs, number, "subgraph")


def read_model(source: Path | bytes | LiteRTModel) -> LiteRTModel:
    if isinstance(source, LiteRTModel):
        return source
    path, data = (source, source.read_bytes()) if isinstance(source, Path) else ("the flatbuffer", source)
    if not schema.Model.ModelBufferHasIdentifier(data, 0):
        raise MalformedError(f"{path} is not a LiteRT model: it lacks the mark TFL3")
    try:
        table = _unpack(data)
        subgraphs = [_read_subgraph(number, table, data) for number in range(len(listed(table.subgraphs)))]
        _check_nesting(subgraphs)
        signatures = [_read_signature(signature, subgraphs) for signature in listed(table.signatureDefs)]
        if len({signature.key for signature in signatures}) < len(signatures):
            raise MalformedError("two signatures have the same key")
        return LiteRTModel(table, data, subgraphs, signatures or [_main(item(subgraphs, 0, "subgraph"))])
    except MalformedError as error:
        raise MalformedError(f"{path} is truncated or damaged: {error}") from None


def _unpack(data: bytes) -> Any:
    try:
        root = schema.Model.GetRootAs(data)
        tables = 0
        # Tables may be shared, so a small file can list far more of them than it holds.
        for subgraph in map(root.Subgraphs, range(root.SubgraphsLength())):
            if (tables := tables + subgraph.TensorsLength() + subgraph.OperatorsLength()) > len(data):
                raise MalformedError("it lists more tensors and operators than it can hold")
        return schema.ModelT.InitFromObj(root)
    except (struct.error, IndexError, OverflowError, TypeError, ValueError):
        raise MalformedError("a table lies outside the file") from None


def _read_subgraph(number: int, model: Any, data: bytes) -> Subgraph:
    table = model.subgraphs[number]
    operators = [_read_operator(operator, model, data) for operator in listed(table.operators)]
    tensors = Tensors(listed(table.tensors), listed(model.buffers), data)
    subgraph = Subgraph(number, tensors, operators, listed(table.inputs), listed(table.outputs))
    reads = [index for operator in operators for index in operator.inputs if index != -1]
    writes = [index for operator in operators for index in (*operator.outputs, *operator.intermediates)]
    for index in (*subgraph.inputs, *subgraph.outputs, *reads, *writes):
        item(listed(table.tensors), index, "tensor")
    return subgraph


def _read_operator(table: Any, model: Any, data: bytes) -> Operator:
    code = item(listed(model.operatorCodes), table.opcodeIndex, "operator code")
    inputs, outputs, intermediates = map(listed, (table.inputs, table.outputs, table.intermediates))
    # The first 127 ops may be in a byte of their own.
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if number == schema.BuiltinOperator.CUSTOM:
        place = table.largeCustomOptionsOffset, table.largeCustomOptionsSize
        custom = stored_bytes(table.customOptions, data, *place).tobytes()
        return Operator(text(code.customCode), True, code.version, custom, inputs, outputs, intermediates)
    op, options = _BUILTINS.get(number, f"BUILTIN_{number}"), table.builtinOptions or table.builtinOptions2
    if not all(hasattr(options, field) for field in _CALLEES.get(op, ())):
        raise MalformedError(f"a {op} lacks its options")
    fields = [getattr(options, field) for field in _CALLEES.get(op, ())]
    callees = [
        number for field in fields for number in ([field] if isinstance(field, int) else listed(field))
    ]
    return Operator(op, False, code.version, options, inputs, outputs, intermediates, callees)


def _check_nesting(subgraphs: Sequence[Subgraph]) -> None:
    """Each call is built in line, so the walk must be known to end, and soon."""
    callees = [[number for operator in graph.operators for number in operator.callees] for graph in subgraphs]
    # With the operators of what they call, to an ever greater depth.
    counts = own = [len(graph.operators) + 1 for graph in subgraphs]
    for _ in range(_DEEPEST_NESTING):
        nested = (sum(item(counts, number, "subgraph") for number in numbers) for numbers in callees)
        earlier, counts = counts, [count + more for count, more in zip(own, nested, strict=True)]
        if counts == earlier and max(counts, default=0) <= _MOST_OPERATORS:
            return
    raise MalformedError(
        f"its subgraphs call each other in a circle, over {_DEEPEST_NESTING} deep, "
        f"or for over {_MOST_OPERATORS:,} operators"
    )


def _read_signature(table: Any, subgraphs: Sequence[Subgraph]) -> Signature:
    subgraph, key = item(subgraphs, table.subgraphIndex, "subgraph"), text(table.signatureKey) or "main"

    def named(ports: Any, order: Sequence[int]) -> dict[str, int]:
        if any(port.tensorIndex not in order for port in listed(ports)):
            raise MalformedError(f"the signature {key} has a tensor that its subgraph does not take or give")
        ports = sorted(listed(ports), key=lambda port: order.index(port.tensorIndex))
        return _distinct((text(port.name), port.tensorIndex) for port in ports)

    return Signature(
        key, subgraph, named(table.inputs, subgraph.inputs), named(table.outputs, subgraph.outputs)
    )


def _main(subgraph: Subgraph) -> Signature:
    inputs, outputs = (
        _distinct((subgraph.tensors.own_name(index), index) for index in indices)
        for indices in (subgraph.inputs, subgraph.outputs)
    )
    return Signature("main", subgraph, inputs, outputs)


def _distinct(ports: Iterable[tuple[str, int]]) -> dict[str, int]:
    """A name that is empty or taken gets the port's position."""
    named: dict[str, int] = {}
    for position, (name, index) in enumerate(ports):
        while not name or name in named:
            name = f"{name or 'arr'}_{position}"
        named[name] = index
    return named
