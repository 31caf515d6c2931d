"""What a model keeps between calls: resource variables, and the tensors that recurrent ops overwrite."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pipeline._frontends.common.problems import MalformedError
from pipeline._frontends.litert.file import LiteRTModel, Operator, Subgraph
from pipeline._frontends.litert.tensors import text
from pipeline._tensor_ops.tensor import Tensor, check_size, full

# A resource tensor is the name of its variable.
Value = Tensor | str


@dataclass
class Usage:
    """The variables that a subgraph or an operator uses, those of its own subgraphs included."""

    # For each, a tensor that has its type.
    declared: dict[str, tuple[Subgraph, int]] = field(default_factory=dict)
    written: dict[str, None] = field(default_factory=dict)

    def add(self, other: "Usage") -> None:
        self.declared |= other.declared
        self.written |= other.written

    def unset_value(self, name: str) -> Tensor:
        """What a variable holds that no `CALL_ONCE` sets."""
        graph, index = self.declared[name]
        port, shape = graph.tensors.port(index), graph.tensors.default_shape(index)
        check_size(shape)
        zero = port.quantization.zero[0] if port.quantization and port.dtype == np.int8 else 0
        return full(shape, np.asarray(zero).astype(port.dtype), port.dtype)


def handle_name(operator: Operator) -> str:
    parts = (text(getattr(operator.options, part, None)) for part in ("container", "sharedName"))
    return "/".join(filter(None, parts)) or "variable"


def tensor_name(graph: Subgraph, index: int) -> str | None:
    """The name of the variable that a tensor is, if it is one. A file's own names need not be distinct."""
    if not graph.tensors.is_variable(index) or index in graph.inputs:
        return None
    return f"{graph.tensors.name(index)}#{graph.number}.{index}"


def subgraph_usage(model: LiteRTModel, graph: Subgraph, inputs: Mapping[int, Value] | None = None) -> Usage:
    usage, handles = Usage(), dict(inputs or {})
    for operator in graph.operators:
        usage.add(operator_usage(model, graph, operator, handles))
        if operator.op == "VAR_HANDLE":
            handles |= dict.fromkeys(operator.outputs, handle_name(operator))
        elif operator.op.endswith("WHILE"):
            pairs = zip(operator.outputs, operator.inputs, strict=False)
            handles |= {result: handles[operand] for result, operand in pairs if operand in handles}
    return usage


def operator_usage(
    model: LiteRTModel, graph: Subgraph, operator: Operator, values: Mapping[int, object]
) -> Usage:
    """Of `values`, only the handles matter."""
    usage = Usage()
    for index in (*operator.inputs, *operator.outputs):
        if name := tensor_name(graph, index):
            usage.add(Usage({name: (graph, index)}, {name: None}))
    if operator.op in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
        ports = [*operator.inputs, *operator.outputs]
        if len(ports) != 2 or ports[1] < 0 or not isinstance(handle := values.get(ports[0]), str):
            raise MalformedError(f"a {operator.op} does not have a VAR_HANDLE and a value")
        usage.add(
            Usage({handle: (graph, ports[1])}, {handle: None} if operator.op == "ASSIGN_VARIABLE" else {})
        )
    for callee in map(model.subgraph, () if operator.op == "CALL_ONCE" else operator.callees):
        pairs = zip(callee.inputs, map(values.get, operator.arguments), strict=False)
        usage.add(subgraph_usage(model, callee, {index: x for index, x in pairs if isinstance(x, str)}))
    return usage
