"""Which texts the `.mlir` sweep runs. Most samples come down to the same few ops, and would add nothing."""

import re
from collections import Counter

from pipeline._frontends.mlir.torch_dialect.ops import family_of
from pipeline._frontends.mlir.torch_dialect.shapes import POINTWISE_FAMILIES, SHAPE_RULES
from pipeline._frontends.mlir.torch_dialect.signatures import OPERAND_NAMES
from torch_sweep import database, edges, layers, mlir, programs
from torch_sweep.cases import RIGHT

_TORCH_OP = re.compile(r'= torch\.(operator "torch\.)?(?!prim\.List|constant|vtensor)([\w.]+)(.*)')
_ELEMENT = re.compile(r"\],(\w+)>")
# torch-mlir never finishes one, so it stays out of the table untried.
_SCALAR_SOFTMAX = re.compile(r"softmax.* : !torch.vtensor<\[\],")
# Linalg that draws random numbers, may shift past a type's width, or asserts that no divisor is zero.
_WITHOUT_ONE_RESULT = re.compile(r"global_load|arith\.sh[lr]|tensor with zero element")
_SAMPLES = 6
_IN_TORCH = ("whole", "raw", "torch")


def records_of(name, source, types, options, cache):
    """One for each text. The database's options are drawn in f32, and its other types once."""
    trials, is_drawn, export = (
        [],
        source is database,
        options.export or name in layers.EXPORTED + edges.EXPORTED,
    )

    def add(type_name, cases, stages):
        trials.extend((trial, type_name) for trial in mlir.trials_of(cases, stages, export, cache))

    def candidates():
        return [trial for trial, _ in trials if trial.form in _IN_TORCH and _may_compile(trial)]

    for type_name in types:
        if is_drawn and trials and not any(map(_needs_every_type, candidates())):
            break
        most = options.most or (_SAMPLES if type_name == "float32" else 1)
        cases = database.some_of(source.samples(name, type_name), most if is_drawn else None, options.seed)
        add(type_name, cases[:1], mlir.STAGES if not trials else _IN_TORCH[:2] if is_drawn else _IN_TORCH)
        if not is_drawn or not trials or candidates():
            add(type_name, cases[1:], mlir.STAGES if source is programs else _IN_TORCH)
    type_of = {trial: type_name for trial, type_name in trials if trial.form in options.forms}
    chosen = options.coverage.rare(type_of, lambda trial: _times(trial, type_of[trial], source))
    return [
        {
            "name": f"{trial.case.name} {trial.form}",
            "outcome": trial.outcome,
            "detail": trial.detail,
            "pairs": trial.pairs,
            "features": _features(trial),
            "type": type_of[trial],
            "form": trial.form,
            "weight": 1,
        }
        for trial in mlir.judge(chosen, options.device)
    ]


def _ops(trial):
    return [name for _, name, _ in _TORCH_OP.findall(trial.text)]


def _may_compile(trial):
    """torch-mlir lowers no op that it has no definition of."""
    found = _TORCH_OP.findall(trial.text)
    return all(name in OPERAND_NAMES for is_operator, name, _ in found if is_operator)


def _needs_every_type(trial):
    """Programs of several ops that are all ours are covered by those ops' own samples."""
    return len(_ops(trial)) == 1 or not all(name in OPERAND_NAMES for name in _ops(trial))


def _times(trial, type_name, source):
    """How often an op on its types is to be seen before a text adds nothing. None for no limit."""
    if trial.form == "linalg":
        return 0 if _WITHOUT_ONE_RESULT.search(trial.text) else None
    if _SCALAR_SOFTMAX.search(trial.text):
        return 0
    if trial.form in mlir.STAGES:
        return None if type_name == "float32" or source in (edges, programs) else 2
    if source is database or not _may_compile(trial) or type_name not in (*database.TYPES, "mixed"):
        return 0
    if type_name == "float32":
        return None if source is layers else 3
    ours = POINTWISE_FAMILIES if trial.form == "dynamic" else SHAPE_RULES
    is_ours = all(name in OPERAND_NAMES and family_of(name) in ours for name in _ops(trial))
    return int(type_name in ("uint8", "mixed") or not is_ours)


def _features(trial):
    kind = "static" if trial.form in mlir.STAGES else trial.form
    found = _TORCH_OP.findall(trial.text)
    return sorted({" ".join([kind, name, *dict.fromkeys(_ELEMENT.findall(rest))]) for _, name, rest in found})


class Coverage(Counter):
    """How often each op has been seen on its types: right, or else alone."""

    def rare(self, trials, times):
        seen, chosen = Counter(), []
        for trial in trials:
            features, limit = _features(trial), times(trial)
            if limit is None or any(self[feature] + seen[feature] < limit for feature in features):
                chosen.append(trial)
                seen.update(features)
        return chosen

    def count(self, records):
        telling = (x for x in records if x["outcome"] == RIGHT or len(x.get("features", ())) == 1)
        self.update(feature for record in telling for feature in record["features"])
