"""The cases as `.mlir` text. They are judged with the gate open, which is how its table comes about."""

import contextlib
import json
import re
from dataclasses import dataclass, field, replace
from functools import cache, partial
from unittest import mock

import torch
from torch_mlir import ir

import pipeline
from pipeline._frontends.common.entries import merge_entries
from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir import torch_dialect
from pipeline._frontends.mlir.torch_dialect.checked import pairs_of
from pipeline._frontends.mlir.torch_dialect.signatures import OPERAND_NAMES
from pipeline._frontends.mlir.torch_values import (
    constant_value,
    has_known_type,
    shape_and_dtype,
    torch_name,
    vtensor_type,
)
from pipeline_ir.build import create, i64_attribute
from pipeline_ir.context import create_context, importing
from pipeline_ir.editing import before, clone_module
from pipeline_ir.signature import update_type
from pipeline_ir.traversal import arguments_of, functions_by_name, producer, top_level_ops
from support.strict import import_strictly
from torch_sweep import as_written
from torch_sweep.cases import AS_WRITTEN, CRASHED, FAILED, REFUSED, RIGHT, WRONG, Case, fault, tensors_of
from torch_sweep.isolation import one_by_one, together
from torch_sweep.judge import BOUND, is_refusal
from torch_sweep.texts import torch_mlir_texts

STAGES = ("whole", "raw", "torch", "linalg")
# The last two are the torch dialect with `?`: kept through the import, and given a range.
FORMS = (*STAGES, "dynamic", "ranged")
_MISFIT = re.compile("do not broadcast|cannot be reshaped|match function result type")


@dataclass(eq=False)
class Trial:
    case: Case
    form: str
    text: str
    outcome: str = ""
    detail: str = ""
    pairs: list = field(default_factory=list)


def trials_of(cases, stages=STAGES, export=False, saved=None):
    """One for each distinct text. `saved` is a file that keeps the texts, which our code has no part in."""
    cases = [case for case in map(_stateless, cases) if _runs_in_pytorch(case)]
    texts = json.loads(saved.read_text()) if saved and saved.exists() else {}
    if new := [case for case in cases if case.name not in texts]:
        written = _written(new, stages, export)
        texts |= {case.name: own for case, own in zip(new, written, strict=True)}
        if saved:
            saved.write_text(json.dumps(texts))
    trials = []
    for case in cases:
        own = {form: text for form, text in texts[case.name].items() if form in stages}
        # A module that does not verify is printed in the generic form.
        distinct = {text: form for form, text in own.items() if '"builtin.module"' not in text}
        trials += [Trial(case, form, text) for text, form in distinct.items()]
        if _varied_size(case):
            in_torch = [text for text, form in distinct.items() if form != "linalg"]
            trials += [Trial(case, form, text) for form in ("dynamic", "ranged") for text in in_torch]
    return trials


def _written(cases, stages, export):
    """Where torch-mlir's passes crash, the texts before them remain."""

    def crashed(case):
        return _written([case], (), export)[0] if "torch" in stages else {}

    return one_by_one(lambda case: torch_mlir_texts(case, stages, export), cases, crashed)


def _stateless(case):
    """torch-mlir has no state, so the buffers are inputs."""
    if not case.buffers:
        return case
    return replace(
        case,
        function=lambda *inputs: case.function(*map(torch.clone, inputs)),
        inputs=[*case.inputs, *case.buffers],
        buffers=[],
    )


def _runs_in_pytorch(case):
    with contextlib.suppress(Exception):
        case.expected = case.expect()
    return bool(case.expected) and not any(x.is_complex() for x in [*case.inputs, *case.expected[0]])


def _varied_size(case):
    """Each dimension of this size becomes a `?`."""
    return next((size for x in case.inputs for size in x.shape if size > 1), None)


@cache
def _context():
    return create_context()


def warm_up():
    """What is imported and registered on first use, so that not every child process does it again."""
    case = Case("negation", torch.neg, [torch.ones(2)])
    case.expected = case.expect()
    trials = [
        Trial(case, form, torch_mlir_texts(case, STAGES)["raw"]) for form in ("raw", "dynamic", "ranged")
    ]
    list(_outcomes(trials, ["reference"], gate=False))


def judge(trials, devices, gate=False):
    """Sets each trial's outcome and, unless the gate is to be in force, the pairs that it asks about."""

    def crashed(trial):
        [pairs] = one_by_one(_pairs_alone, [trial], lambda _: [])
        return CRASHED, "the process died", pairs

    found = together(partial(_outcomes, devices=devices, gate=gate), trials, crashed)
    for trial, verdict in zip(trials, found, strict=True):
        trial.outcome, trial.detail, trial.pairs = verdict
    return trials


def _outcomes(trials, devices, gate):
    with importing(_context()):
        modules = {}
        for trial in trials:
            with _blamed_on(trial), contextlib.nullcontext() if gate else _open_gate(trial):
                modules[trial] = _imported(trial)
            yield None
        for device in devices:
            _run({trial: module for trial, module in modules.items() if trial.outcome in ("", RIGHT)}, device)
    yield [(trial.outcome, trial.detail, trial.pairs) for trial in trials]


@contextlib.contextmanager
def _blamed_on(trial):
    try:
        yield
    except Exception as error:  # noqa: BLE001
        is_named = is_refusal(error) or (trial.form == "ranged" and isinstance(error, pipeline.UsageError))
        # A decomposition that gets a shape wrong may get the numbers wrong where the sizes happen to agree.
        is_named &= not (_MISFIT.search(str(error)) and any("." in row for row, _ in trial.pairs))
        trial.outcome, trial.detail = REFUSED if is_named else FAILED, f"{type(error).__name__}: {error}"


def _open_gate(trial, then=lambda: None):
    def note(module, *, stays_dynamic):
        pairs = (pair for op in module_ops(module) for pair in pairs_of(op, stays_dynamic=stays_dynamic))
        trial.pairs = sorted(set(pairs))
        then()

    return mock.patch.object(torch_dialect, "refuse_unchecked_ops", note)


def _pairs_alone(trial):
    with (
        importing(_context()),
        _blamed_on(trial),
        _open_gate(trial, mock.Mock(side_effect=StopIteration)),
    ):
        _imported(trial)
    return trial.pairs


def _imported(trial):
    module, shapes = ir.Module.parse(trial.text), [list(x.shape) for x in trial.case.inputs]
    if trial.form not in ("dynamic", "ranged"):
        return import_strictly(module, bounds=BOUND)
    varied = _varied_size(trial.case)
    _forget_size(functions_by_name(module)["main"], varied)
    if trial.form == "ranged":
        shapes = [[(2, size + 2) if size == varied else size for size in shape] for shape in shapes]
    else:
        module = import_strictly(module)
    return import_strictly(module, shapes={f"arg{n}": shape for n, shape in enumerate(shapes)}, bounds=BOUND)


def _forget_size(function, varied):
    results = (x for op in top_level_ops(function) if op.name != "torch.vtensor.literal" for x in op.results)
    source, axis = next(
        (x, shape_and_dtype(x)[0].index(varied))
        for x in arguments_of(function)
        if varied in shape_and_dtype(x)[0]
    )
    for op in top_level_ops(function):
        names = OPERAND_NAMES.get(torch_name(op), ())
        for sizes in (x for name, x in zip(names, op.operands, strict=False) if name in ("size", "shape")):
            if listed := producer(sizes, "torch.prim.ListConstruct"):
                _read_size(listed, varied, source, axis)
        if torch_name(op).startswith("aten.arange"):
            _read_size(op, varied, source, axis)
    for value in filter(has_known_type, [*arguments_of(function), *results]):
        shape, dtype = shape_and_dtype(value)
        value.set_type(vtensor_type([-1 if size == varied else size for size in shape], dtype))
    update_type(function)


def _read_size(op, varied, source, axis):
    """As a program that was exported with a dynamic size does."""
    for position, item in enumerate(op.operands):
        if str(item.type) == "!torch.int" and constant_value(item) == varied:
            with before(op):
                dim = create("torch.constant.int", item.type, [], {"value": i64_attribute(axis)})
                op.operands[position] = create("torch.aten.size.int", item.type, [source, dim])


def _run(modules, device):
    """As one module, which is split until each error has its trial."""
    if not modules:
        return
    trials = list(modules)
    with _blamed_on(whole := replace(trials[0], outcome="")):
        merged = merge_entries(
            {f"case{n}": clone_module(module) for n, module in enumerate(modules.values())}
        )
        with pipeline.load(
            merged if device == "reference" else pipeline.compile(merged), device, cache=False
        ) as model:
            for n, trial in enumerate(trials):
                with _blamed_on(trial):
                    _compare(trial, model[f"case{n}"])
    if whole.outcome and len(trials) == 1:
        trials[0].outcome, trials[0].detail = whole.outcome, whole.detail
    elif whole.outcome:
        for part in (trials[: len(trials) // 2], trials[len(trials) // 2 :]):
            _run({trial: modules[trial] for trial in part}, device)


def _compare(trial, function):
    # The database's values are tame, and torch-mlir's faults are at the edges.
    is_foreign = any("." in row for row, _ in trial.pairs)
    # PyTorch's running mean turns an infinity into NaN, and this op returns it.
    least = -100 if "native_layer_norm" in trial.text else -torch.inf
    # Whether padding meets a weight that is not finite depends on how a convolution is computed.
    count = 1 if "aten.conv" in trial.text else len(trial.case.inputs)
    inputs = [*(_harsh(x, least) for x in trial.case.inputs[:count]), *trial.case.inputs[count:]]
    harsh = replace(trial.case, inputs=inputs, expected=[])
    for case in [trial.case, *([harsh] if is_foreign and _runs_in_pytorch(harsh) else [])]:
        results = _results(trial, function, case)
        if found := fault(case, results):
            trial.outcome, trial.detail = AS_WRITTEN if _is_as_written(trial, case, results) else WRONG, found
            if trial.outcome == WRONG:
                return
    trial.outcome = trial.outcome or RIGHT


def _harsh(x, least):
    if x.dtype in (torch.uint8, torch.int8):
        return x * (28 if x.dtype == torch.uint8 else 14)
    if not x.is_floating_point() or x.itemsize == 1 or x.numel() < 8:
        return x
    flat = x.flatten().clone()
    flat[[1, -2, -1]] = torch.tensor([torch.nan, least, 100]).to(x.dtype)
    return flat.reshape(x.shape)


def _results(trial, function, case):
    if trial.form != "linalg":
        return tensors_of(function(*case.inputs))
    # torch-mlir's linalg has lost the signs.
    signless = [x.view(getattr(torch, str(x.dtype).removeprefix("torch.").lstrip("u"))) for x in case.inputs]
    return _with_signs(tensors_of(function(*signless)), case)


def _with_signs(results, case):
    pairs = zip(results, case.expected[0], strict=True)
    return [x.view(like.dtype) if re.match("torch.uint", str(like.dtype)) else x for x, like in pairs]


def _is_as_written(trial, case, results):
    def written(*inputs):
        if trial.form == "linalg":
            return _with_signs(as_written.in_iree(trial.text, *inputs), case)
        return as_written.in_pytorch(trial.text, *inputs)

    text = replace(case, function=written, expected=[])
    return _runs_in_pytorch(text) and not fault(text, results)
