"""Builds a function with the IR builders, and runs it through the back end alone."""

from collections import Counter
from dataclasses import asdict

import numpy as np
from torch_mlir import ir

import dialect_passes
import pipeline
import pipeline_kernels
from pipeline._driver.assemble import assemble
from pipeline._frontends import import_model
from pipeline_ir import build
from pipeline_ir.build import define_function
from pipeline_ir.dtypes import type_name
from pipeline_ir.verifier import verify_attributes


def module_of(body, *inputs):
    """`body` takes a value for each array, and returns a value or several."""

    def results(*values):
        returned = body(*values)
        return [returned] if isinstance(returned, ir.Value) else returned

    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            define_function(
                "main", [build.tensor_type(x.shape, type_name(x.dtype)) for x in inputs], results, "public"
            )
    module.operation.verify()
    return module


def parsed(text):
    return ir.Module.parse(text, ir.Context())


def imported(model, *inputs):
    module = import_model(model, example_inputs=inputs)
    dialect_passes.optimize(module)
    return module


def target_of(device):
    return pipeline_kernels.resolve_target(asdict(device.info))


def compiled(module, target="portable", config=None, **options):
    target = pipeline_kernels.resolve_target(target) if isinstance(target, str) else target
    options = pipeline_kernels.KernelOptions(target, tuning={"*": config} if config else {}, **options)
    dialect_passes.lower_quant(module)
    for backend_pass in pipeline_kernels.BACKEND_PASSES:
        pipeline_kernels.run_pass(backend_pass, module, options)
        module.operation.verify()
        verify_attributes(module)
    return assemble(module, options)


def run(artifact, *inputs, device=None):
    with pipeline.load(artifact, device, cache=False) as model:
        return model(*map(np.asarray, inputs))


def dispatches(artifact):
    return artifact.manifest.entry_points[0].dispatches


def kinds(artifact):
    return Counter(artifact.manifest.kernels[dispatch.kernel].kind for dispatch in dispatches(artifact))


def size_of(artifact, kind):
    return sum(buffer.size for buffer in artifact.manifest.buffers if buffer.kind == kind)
