"""Runs many cases as one program, through the public functions, and says how each of them fared."""

import contextlib
import io
import re
from collections import defaultdict
from unittest import mock

import torch
from torch.utils import _pytree as pytree

import pipeline
from pipeline._frontends.pytorch import graph_import, refusals
from support.strict import import_strictly
from torch_sweep import shortcut
from torch_sweep.cases import COMPLEX, FAILED, REFUSED, RIGHT, WRONG, fault, pairs_among, refuse, tensors_of

_BATCH = 48
# For the sizes that depend on the data, and have no bound of their own.
BOUND = 1024


class Part(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        self.function, self.count = case.function, len(case.inputs)
        for position, buffer in enumerate(case.buffers):
            self.register_buffer(f"buffer{position}", buffer.clone())

    def forward(self, *inputs):
        return tensors_of(self.function(*inputs, *self.buffers()))


class _Batch(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.parts = torch.nn.ModuleList(map(Part, cases))

    def forward(self, inputs):
        return [part(*own) for part, own in zip(self.parts, inputs, strict=True)]


def judge(cases, devices, export=True):
    """Sets the outcome of each case. Those that PyTorch itself cannot run are left without one."""
    for case in cases:
        with contextlib.suppress(Exception):
            case.expected = case.expect()
            if any(tensor.is_complex() for tensor in [*case.inputs, *case.expected[0]]):
                case.outcome = COMPLEX
    cases = [case for case in cases if case.expected]
    for settle in [_export] if export else [shortcut.settle, _export]:
        left = [case for case in cases if not case.outcome]
        for start in range(0, len(left), _BATCH):
            settle(left[start : start + _BATCH], devices)
    return cases


def _export(cases, devices):
    """One error stops a whole program, so it is split until each error has its case."""
    try:
        calls = _run(cases, devices)
    except Exception as error:  # noqa: BLE001
        rest = [case for case in cases if not case.outcome]
        if len(rest) < len(cases):
            parts = [rest]
        elif len(cases) > 1:
            parts = [cases[: len(cases) // 2], cases[len(cases) // 2 :]]
        else:
            parts, cases[0].detail = [], f"{type(error).__name__}: {error}"
            cases[0].outcome = REFUSED if is_refusal(error) else FAILED
        for part in filter(None, parts):
            _export(part, devices)
        return
    for device, step, results in calls:
        for case in cases:
            own = [next(results) for _ in case.expected[0]]
            if step < len(case.expected) and not case.detail and (found := fault(case, own, step)):
                case.detail = f"on {device or 'the device'}: {found}"
            case.outcome = WRONG if case.detail else RIGHT


def is_refusal(error):
    """MLIR's complaints about IR that we built arrive as the same kind of error, and are faults."""
    is_invalid = re.search(r"invalid IR|' op |the reference", str(error))
    return isinstance(error, pipeline.CompileError | pipeline.ModelError) and not is_invalid


def _run(cases, devices):
    def gate(graph):
        _attribute(graph, cases)
        refusals.refuse_what_has_no_lowering(graph)

    inputs = [[tensor.clone() for tensor in case.inputs] for case in cases]
    # Export prints the graph that it had when it fails.
    with (
        contextlib.redirect_stderr(io.StringIO()),
        mock.patch.object(graph_import, "refuse_what_has_no_lowering", gate),
    ):
        module = import_strictly(_Batch(cases), (inputs,), bounds=BOUND)
    calls = []
    for device in devices:
        source = module if device == "reference" else pipeline.compile(module)
        with pipeline.load(source, device, cache=False) as model:
            for step in range(2 if any(case.buffers for case in cases) else 1):
                results = tensors_of(model(*pytree.tree_leaves(inputs)))
                calls.append((device, step, iter(results)))
    return calls


def _attribute(graph, cases):
    """Tells each case which ops it came down to, and whether one of those is about to be refused."""
    problems, nodes = refusals.find_problems(graph, refusals.checked_pairs()), defaultdict(list)
    for node in graph.nodes:
        paths = (path for path, _ in (node.meta.get("nn_module_stack") or {}).values())
        if number := next((path.split(".")[1] for path in paths if path.startswith("parts.")), None):
            nodes[int(number)].append(node)
    for number, case in enumerate(cases):
        case.pairs = pairs_among(nodes[number])
        if own := {node: problems[node] for node in nodes[number] if node in problems}:
            refuse(case, own)
