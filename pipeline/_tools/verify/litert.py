"""Runs a model on LiteRT's reference kernels: whole, or with each operator cut out as a model of its own."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from pipeline._frontends.common.entries import key_of
from pipeline._frontends.litert.file import LiteRTModel, Operator, Signature, Subgraph, read_model
from pipeline._frontends.litert.tensors import listed, stored_bytes
from pipeline._frontends.litert.variables import subgraph_usage
from pipeline._tools.verify.framework import Answer, Exchange, LayeredCall, LayerResult, NoAnswerError
from pipeline._tools.verify.litert_session import LiteRTSession
from pipeline._tools.verify.trials import EntryCall, Trial
from pipeline_ir.dtypes import Array


class LiteRT:
    def __init__(self, model: LiteRTModel, key: str | None) -> None:
        """In a dict of models, `key` starts the names of its entry points."""
        self._model, self._prefix = model, f"{key}_" if key else ""

    def run(self, trial: Trial) -> Answer:
        with LiteRTSession() as session:
            outputs, doubt = session.run(self._model, [(self._signature(x), x.inputs) for x in trial.calls])
        return Answer(outputs, {}, trial.call.inputs, doubt, has_exact_codes=True, may_drift=True)

    @contextmanager
    def layered(self, trial: Trial) -> Iterator[LayeredCall]:
        signature, inputs = self._signature(trial.call), trial.call.named_inputs
        graph = signature.subgraph
        if subgraph_usage(self._model, graph).declared:
            raise NoAnswerError("a model with variables cannot be taken apart")
        operators, results = _layers(signature)

        def run(exchange: Exchange) -> Answer:
            values = {index: inputs[name] for name, index in signature.inputs.items()}
            for operator in operators:
                given = {index: values[index] for index in operator.inputs if index in values}
                part = _part(self._model, graph, operator, given)
                theirs, doubt = session.run(part, [(part.signatures[0], list(given.values()))])
                for index, array in zip(operator.outputs, theirs, strict=True):
                    values[index] = exchange(
                        results.index(index), array, given.values(), is_doubtful=bool(doubt)
                    )
            ends = signature.outputs.values()
            # An output that is not a layer's is a constant.
            outputs = list(map(values.get, ends, trial.expected.outputs))
            return Answer(outputs, {}, trial.call.inputs, has_exact_codes=True)

        exposed = replace(signature, outputs={f"layer_{index}": index for index in results})
        layers = [_layer(graph, operator, index) for operator in operators for index in operator.outputs]
        shapes = [{name: array.shape for name, array in inputs.items()}]
        with LiteRTSession() as session:
            yield LayeredCall(layers, replace(self._model, signatures=[exposed]), inputs, run, shapes)

    def _signature(self, call: EntryCall) -> Signature:
        signatures = {self._prefix + signature.key: signature for signature in self._model.signatures}
        return signatures[key_of(call.entry.name, signatures) or next(iter(signatures))]


def _layers(signature: Signature) -> tuple[list[Operator], list[int]]:
    """The operators that depend on the inputs, and their results."""
    operators, results = [], dict[int, None]()
    for operator in signature.subgraph.needed(signature.outputs.values(), lambda _: False):
        if any(index in results or index in signature.subgraph.inputs for index in operator.inputs):
            operators.append(operator)
            results |= dict.fromkeys(operator.outputs)
    return operators, list(results)


def _layer(graph: Subgraph, operator: Operator, result: int) -> LayerResult:
    name = f"{graph.tensors.name(result)} ({operator.op})"
    if operator.callees:
        return LayerResult(name, "subgraph")
    return LayerResult(name, "exact" if graph.tensors.dtype(result).kind in "biu" else "inexact")


def _part(model: LiteRTModel, graph: Subgraph, last: Operator, given: Mapping[int, Array]) -> LiteRTModel:
    """From the tensors that are given to the results of `last`. It takes the place of the first subgraph."""
    whole = model.table.subgraphs[graph.number]
    constants = graph.needed(set(last.inputs) - given.keys(), lambda _: False)
    tables = {id(operator): table for operator, table in zip(graph.operators, whole.operators, strict=True)}
    buffers = (
        [_inline(buffer, model) for buffer in model.table.buffers] if last.callees else [schema.BufferT()]
    )
    tensors: list[Any] = []
    places = {-1: -1}

    def renumbered(indices: Sequence[int]) -> list[int]:
        for index in (index for index in indices if index not in places):
            places[index] = len(tensors)
            tensors.append(tensor := copy.deepcopy(whole.tensors[index]))
            buffers.append(_inline(model.table.buffers[tensor.buffer], model))
            tensor.buffer = len(buffers) - 1
            if isinstance(
                blocks := getattr(tensor.quantization, "details", None), schema.BlockwiseQuantizationT
            ):
                blocks.scales, blocks.zeroPoints = renumbered([blocks.scales, blocks.zeroPoints])
        return [places[index] for index in indices]

    operators = [copy.copy(tables[id(operator)]) for operator in (*constants, last)]
    for table in operators:
        for field in ("inputs", "outputs", "intermediates"):
            setattr(table, field, renumbered(listed(getattr(table, field))))
    subgraph = schema.SubGraphT(tensors, renumbered(list(given)), renumbered(last.outputs), operators)
    others = model.table.subgraphs[1:] if last.callees else []
    builder = flatbuffers.Builder()
    builder.Finish(
        schema.ModelT(3, model.table.operatorCodes, [subgraph, *others], None, buffers).Pack(builder), b"TFL3"
    )
    return read_model(bytes(builder.Output()))


def _inline(buffer: Any, model: LiteRTModel) -> Any:
    data = stored_bytes(buffer.data, model.data, buffer.offset, buffer.size)
    return schema.BufferT(data if data.size else None)
