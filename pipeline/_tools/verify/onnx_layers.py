"""One call of an ONNX model, a layer at a time. Each layer is cut out as a model of its own."""

from collections.abc import Container, Mapping, Sequence
from itertools import starmap

import onnx
from onnx import helper, numpy_helper

from pipeline._frontends.onnx.external import external_tensors, read_external
from pipeline._frontends.onnx.graphs import label, needed, output_names, reads, subgraphs
from pipeline._frontends.onnx.model import OnnxModel
from pipeline._tools.verify.framework import Exchange, LayerResult
from pipeline._tools.verify.onnx_session import OrtSession, declared
from pipeline_ir.dtypes import Array

# Not f16, since a chain of such ops is rounded only where it ends. Not int64, which holds shapes.
_LAYER_TYPES = {
    f"tensor({name})" for name in ("float", "double", "int8", "uint8", "int16", "uint16", "int32")
}
# An older one would need the weights among the inputs.
_LEAST_IR_VERSION = 4


class OnnxLayers:
    def __init__(self, model: OnnxModel, inputs: Mapping[str, Array], constants: Mapping[str, Array]) -> None:
        graph = model.proto.graph
        self._model, self._inputs, self._outputs = model, inputs, output_names(graph)
        self._weights = [
            *graph.initializer,
            *(numpy_helper.from_array(array, name) for name, array in constants.items()),
        ]
        self._nodes = needed(graph.node, self._outputs)
        self._places = {name: place for place, node in enumerate(self._nodes) for name in node.output if name}
        self._results = self._layer_results()

    def layers(self) -> list[LayerResult]:
        return list(starmap(self._layer, self._results.items()))

    def exposed(self) -> onnx.ModelProto:
        """With the layers' results as its outputs, and no external data."""
        model = self._part(self._inputs, list(self._results))
        for tensor in external_tensors(model):
            tensor.raw_data = read_external(tensor, self._model.path)
            tensor.ClearField("data_location")
        return model

    def run(self, exchange: Exchange) -> dict[str, Array]:
        """The model's outputs, by name."""
        known = {*self._inputs, *self._results}
        steps = [*self._results, *(name for name in self._outputs if name not in known)]
        operands = [self._operands(name, known) for name in steps]
        last_use = {name: position for position, names in enumerate(operands) for name in names}
        values = dict(self._inputs)
        for position, result in enumerate(steps):
            given = {name: values[name] for name in operands[position]}
            session = OrtSession(self._part(given, [result]), self._model.path)
            values |= session.run(given)
            if result in known:
                values[result] = exchange(
                    position, values[result], given.values(), is_doubtful=bool(session.doubt)
                )
            for name in (name for name in given if last_use[name] == position and name not in self._outputs):
                del values[name]
        return values

    def _layer_results(self) -> dict[str, str]:
        """The tensors that depend on the inputs, in the order of their nodes, with their types."""
        used = {*self._outputs, *(name for node in self._nodes for name in reads(node))}
        results: dict[str, None] = {}
        for node in self._nodes:
            if any(name in self._inputs or name in results for name in reads(node)):
                results |= dict.fromkeys(name for name in node.output if name and name in used)
        types = OrtSession(self._part(self._inputs, list(results)), self._model.path).output_types()
        return {name: types[name] for name in results if types[name] in _LAYER_TYPES}

    def _layer(self, result: str, type_: str) -> LayerResult:
        node = self._nodes[self._places[result]]
        name = f"{label(node)} ({node.op_type})"
        is_call = any(
            (function.domain, function.name) == (node.domain, node.op_type)
            for function in self._model.proto.functions
        )
        if is_call or subgraphs(node) or node.op_type == "DynamicQuantizeLSTM":
            return LayerResult(name, "subgraph")
        is_quantize = node.op_type == "QuantizeLinear" and node.input[0] in self._results
        return LayerResult(name, "exact" if is_quantize or type_ == "tensor(int32)" else "inexact")

    def _operands(self, result: str, known: Container[str]) -> list[str]:
        """The nearest of the known values that a result is computed from."""
        direct = reads(self._nodes[self._places[result]]) if result in self._places else []
        indirect = (name for node in self._nodes_between(known, direct) for name in reads(node))
        return [name for name in dict.fromkeys([*direct, *indirect]) if name in known]

    def _nodes_between(self, known: Container[str], results: Sequence[str]) -> list[onnx.NodeProto]:
        places, pending = set(), list(results)
        while pending:
            name = pending.pop()
            if name not in known and name in self._places and (place := self._places[name]) not in places:
                places.add(place)
                pending += reads(self._nodes[place])
        return [self._nodes[place] for place in sorted(places)]

    def _part(self, inputs: Mapping[str, Array], results: Sequence[str]) -> onnx.ModelProto:
        """The model from these inputs, at their shapes, to these results."""
        nodes, whole = self._nodes_between(inputs, results), self._model.proto
        used = {*results, *(name for node in nodes for name in reads(node))}
        weights = [tensor for tensor in self._weights if tensor.name in used]
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        return helper.make_model(
            helper.make_graph(nodes, "part", declared(inputs), outputs, weights),
            opset_imports=whole.opset_import,
            ir_version=max(whole.ir_version, _LEAST_IR_VERSION),
            functions=whole.functions,
        )
