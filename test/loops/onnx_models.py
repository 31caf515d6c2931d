"""ONNX graphs with sizes that depend on the data, against ONNX Runtime on several calls of one artifact."""

import numpy as np

import pipeline
from onnx_import.graphs import Graph, run_onnx_runtime
from pipeline._reference.model import ReferenceModel
from pipeline._runtime.base_model import as_list
from pipeline_ir.measured import measuring_ops
from pipeline_ir.signature import entry_points


def graph_of(define, call, dimensions=None):
    """`define` takes the graph and an input for each array of the call. `dimensions` are by position."""
    g = Graph()
    names = [g.input(array, dimensions=(dimensions or {}).get(n)) for n, array in enumerate(call)]
    outputs = define(g, *names)
    return g.model(*([outputs] if isinstance(outputs, str) else outputs))


def measured_count(module):
    return sum(len(measuring_ops(entry)) for entry in entry_points(module))


def compare_calls(model, calls, tolerance=0.0, target="portable", **options):
    """Gives the imported module, and the models that ran."""
    module = pipeline.lower(model, "imported", **options)
    models = [ReferenceModel(module), pipeline.load(pipeline.compile(module, target=target), cache=False)]
    for call in calls:
        arrays = list(map(np.asarray, call))
        expected = run_onnx_runtime(
            model, {port.name: x for port, x in zip(model.graph.input, arrays, strict=True)}
        )
        for ours in models:
            for actual, wanted in zip(as_list(ours(*arrays)), expected, strict=True):
                np.testing.assert_allclose(
                    actual, wanted, tolerance, tolerance, strict=True, err_msg=str(call)
                )
    return module, models
