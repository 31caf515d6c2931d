"""Builds a model with the tensor ops, and runs it on the reference and on the device."""

import numpy as np
from torch_mlir import ir

from backend.harness import compiled
from pipeline import load
from pipeline._frontends.common.finishing import finish_module
from pipeline._frontends.common.ranged_entry import close_entry, define_entry, open_entry
from pipeline._frontends.common.shapes import ANONYMOUS, fix_shapes
from pipeline._reference.model import ReferenceModel
from pipeline._runtime.base_model import as_list
from pipeline._tensor_ops.measured import bounding
from pipeline_ir.attributes import NAME
from pipeline_ir.context import create_context, importing
from pipeline_ir.editing import clone_module
from pipeline_ir.traversal import body_of
from pipeline_ir.verifier import verify_attributes


def built(body, bounds=None, **inputs):
    """Each input is a type and then its sizes, of which any may be a pair of bounds."""
    declared = {name: [ANONYMOUS] * len(shape) for name, (_, *shape) in inputs.items()}
    shapes = fix_shapes(declared, {name: shape for name, (_, *shape) in inputs.items()})

    def define(sizes):
        ports = [(np.dtype(inputs[name][0]), shape, NAME.entry(name)) for name, shape in sizes.shapes.items()]
        function, tensors = open_entry(module, "main", sizes, ports)
        with ir.InsertionPoint(body_of(function)):
            results = body(*tensors)
        close_entry(function, [(result, {}) for result in results])

    with importing(create_context()), bounding(bounds or {}):
        module = ir.Module.create()
        define_entry(module, shapes, define)
        finish_module(module)
    verify_attributes(module)
    return module


def models_of(module, target="portable"):
    """The reference, and the device with small loops as one dispatch and without."""
    artifacts = [compiled(clone_module(module), target, disabled=frozenset(x)) for x in ([], ["merge-steps"])]
    return [ReferenceModel(module), *(load(artifact, cache=False) for artifact in artifacts)]


def check(models, inputs, expected):
    for model in models:
        for result, wanted in zip(as_list(model(*inputs)), expected, strict=True):
            assert result.shape == np.shape(wanted)
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)
