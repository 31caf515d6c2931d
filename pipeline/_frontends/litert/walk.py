"""The walk over a subgraph's operators."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from torch_mlir import ir

from pipeline._frontends.common.operands import inferred_elements
from pipeline._frontends.common.problems import MalformedError, Problems, UnknownValueError
from pipeline._frontends.litert import codes, ops, products
from pipeline._frontends.litert.file import LiteRTModel, Operator, Subgraph
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.tensors import item
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError, PipelineError
from pipeline_ir.evaluator import Evaluator

# Larger constants are left to the back end, which knows what is worth storing.
_MOST_FOLDED = 1 << 12
# These stay ops, so that weights stay narrow in memory.
_WIDENINGS = ("CAST", "DEQUANTIZE")


class Walker:
    def __init__(self, model: LiteRTModel) -> None:
        self._model = model

    def ops_in(self, index: int) -> list[str]:
        return [operator.op for operator in item(self._model.subgraphs, index, "subgraph").operators]

    def call(self, index: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        graph = item(self._model.subgraphs, index, "subgraph")
        return self.run(graph, dict(zip(graph.inputs, inputs, strict=True)), graph.outputs)

    def run(self, graph: Subgraph, inputs: Mapping[int, Tensor], outputs: Sequence[int]) -> list[Tensor]:
        """Goes on past an operator that is refused, to find the others."""
        values: dict[int, Tensor | None] = dict(inputs)
        problems = Problems()

        def look_up(index: int) -> Tensor:
            if index not in values:
                if (array := graph.tensors.contents(index)) is None:
                    raise MalformedError(f"nothing defines '{graph.tensors.name(index)}'")
                values[index] = constant(array)
            if (value := values[index]) is None:
                raise UnknownValueError
            return value

        for operator in graph.operators:
            label = graph.tensors.name(operator.outputs[0]) if operator.outputs else operator.op
            values.update(dict.fromkeys(operator.outputs))
            try:
                with ir.Location.name(label), suppress(UnknownValueError):
                    node = Node(
                        operator.op,
                        operator.version,
                        operator.options,
                        [None if index < 0 else graph.tensors.port(index) for index in operator.inputs],
                        [*map(graph.tensors.port, operator.outputs)],
                        [*map(graph.tensors.port, operator.intermediates)],
                        [None if index < 0 else look_up(index) for index in operator.inputs],
                        self,
                    )
                    values.update(zip(operator.outputs, _lower(operator, node), strict=True))
                    values.update({operator.inputs[position]: x for position, x in node.updates.items()})
            except CompileError as error:
                problems.add(operator.op, [], f"{label} ({operator.op})", error)
            except PipelineError as error:
                raise type(error)(f"{label} ({operator.op}): {error}") from None
        if problems:
            raise problems.as_error()
        return [*map(look_up, outputs)]


def _lower(operator: Operator, node: Node) -> list[Tensor]:
    lowered = _lowering_for(operator, node)(node)
    results = [lowered] if isinstance(lowered, Tensor) else list(lowered)
    if len(results) != len(node.outputs):
        raise ModelError(f"it gives {len(results)} outputs, but the file has {len(node.outputs)}")
    for result, port in zip(results, node.outputs, strict=True):
        if result.dtype != port.dtype:
            raise CompileError(f"it gives {result.dtype}, but the file declares {port.dtype}")
    are_known = all(x is None or x.known is not None for x in node.operands)
    return [*map(_folded, results)] if are_known and node.op not in _WIDENINGS else results


def _folded(x: Tensor) -> Tensor:
    """As numbers or formulas of sizes, if it can be. This is how shape arithmetic disappears."""
    if x.known is not None or x.is_ranged or x.size > _MOST_FOLDED:
        return x
    if (array := Evaluator().get(x.padded)) is not None:
        return constant(array.view(x.dtype))
    return x if (sizes := inferred_elements(x)) is None else constant(sizes, x.dtype)


def _lowering_for(operator: Operator, node: Node) -> Lowering:
    if node.op == "DEQUANTIZE" and not node.is_quantized:
        return lambda node: cast(node[0], node.dtype)
    tables = [products.LOWERINGS]
    if node.is_quantized:
        tables.append(codes.LOWERINGS)
    if not node.is_quantized or node.op in ops.MOVES:
        tables.append(ops.LOWERINGS)
    for table in tables:
        if node.op in table and operator.is_custom != node.op.isupper():
            return table[node.op]
    kind = " on quantized tensors" if node.op in ops.LOWERINGS else ""
    raise CompileError(f"the op {node.op} is not supported{kind}")
