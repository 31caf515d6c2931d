"""A cheaper way in than `torch.export`, which takes three quarters of the time of a small program.

`make_fx` traces each case with the front end's own decompositions, and the rest of the front end follows.
It settles only the cases that come out right, or that hold an op which the front end refuses.
"""

import contextlib
import re
from types import SimpleNamespace

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.export.graph_signature import (
    ConstantArgument,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch_mlir import ir

import pipeline
from pipeline._frontends.common.finishing import finish_module
from pipeline._frontends.common.ranged_entry import InputSizes
from pipeline._frontends.pytorch import refusals
from pipeline._frontends.pytorch.decompose import decompositions
from pipeline._frontends.pytorch.graph_edits import edit_graph
from pipeline._frontends.pytorch.graph_import import import_program
from pipeline._frontends.pytorch.quiet import quietly
from pipeline_ir.context import create_context, importing
from torch_sweep.cases import RIGHT, fault, pairs_among, refuse, tensors_of


def settle(batch, devices):
    with contextlib.suppress(Exception), quietly():
        with importing(create_context()):
            module = ir.Module.create()
            imported = {
                f"case{at}": case for at, case in enumerate(batch) if _import(module, f"case{at}", case)
            }
            if not imported:
                return
            finish_module(module)
        for device in devices:
            source = module if device == "reference" else pipeline.compile(module)
            with pipeline.load(source, device, cache=False) as model:
                imported = {
                    name: case
                    for name, case in imported.items()
                    if not fault(case, tensors_of(model[name](*case.inputs)))
                }
        for case in imported.values():
            case.outcome = RIGHT


def _import(module, name, case):
    # Outside export, PyTorch decomposes these itself before the front end is asked.
    if re.search("bilinear|bicubic|rnn_|gru|lstm", case.name):
        return False
    try:
        program = _trace(case)
    except Exception:  # noqa: BLE001
        return False
    if problems := refusals.find_problems(program.graph, refusals.checked_pairs()):
        # Export would have removed the writes in place.
        if not any(node.is_impure(impure_random=False) for node in problems):
            refuse(case, problems)
        return False
    case.pairs = pairs_among(program.graph.nodes)
    import_program(module, name, program, {}, {}, InputSizes({}))
    return True


def _trace(case):
    """As much of an exported program as the front end reads."""

    def function(*inputs):
        return tensors_of(case.function(*inputs))

    with torch.no_grad(), enable_python_dispatcher():
        tracer = make_fx(
            torch.func.functionalize(function), decompositions(), "fake", _allow_non_fake_inputs=True
        )
        traced = tracer(*(tensor.clone() for tensor in case.inputs))
    graph = traced.graph
    edit_graph(graph)
    inputs, stored = graph.find_nodes(op="placeholder"), graph.find_nodes(op="get_attr")
    for node in stored:
        with graph.inserting_before(node):
            constant = graph.placeholder(node.name)
        node.replace_all_uses_with(constant, propagate_meta=True)
        graph.erase_node(node)
    specs = [InputSpec(InputKind.USER_INPUT, TensorArgument(node.name), None) for node in inputs]
    specs += [InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), node.target) for node in stored]
    outputs = [OutputSpec(OutputKind.USER_OUTPUT, ConstantArgument("", None), None)] * len(case.expected[0])
    return SimpleNamespace(
        graph=graph,
        graph_signature=SimpleNamespace(input_specs=specs, output_specs=outputs),
        call_spec=SimpleNamespace(out_spec=pytree.tree_structure(case.expected[0])),
        state_dict={},
        constants={node.target: getattr(traced, node.target) for node in stored},
    )
