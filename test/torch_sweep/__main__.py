"""Compares the PyTorch front end with PyTorch, op by op: `make test-torch-ops`.

A sample is right, or is refused with one of our errors. Anything else is a fault, and fails the command.
So does a table of checked ops that differs from what the `edges` cases show to be right.

With `--mlir` the cases go through `.mlir` text instead, as torch-mlir writes it. Then the table is
that of the torch dialect, and every case has its say in it.
"""

import argparse
import collections
import contextlib
import gc
import json
import multiprocessing
import re
import sys
import time
import warnings
from pathlib import Path
from unittest import mock
from urllib.parse import quote

from pipeline._frontends.mlir.torch_dialect import checked as checked_dialect
from pipeline._frontends.pytorch import checked, refusals
from torch_sweep import database, edges, layers, mlir, mlir_plan, mlir_table, programs, ranged
from torch_sweep.cases import AS_WRITTEN, COMPLEX, CRASHED, FAULTS, REFUSED, RIGHT
from torch_sweep.judge import judge

OUTCOMES = (RIGHT, AS_WRITTEN, REFUSED, COMPLEX, *FAULTS)
_MLIR_PROGRAMS = 5


class Everything:
    def __contains__(self, _):
        return True


def run(name, options):
    """One record for each case of an op."""
    devices = options.device
    if name in ranged.NAMES:
        return [record(case, type="mixed", weight=1) for case in ranged.judged(name, devices)]
    source = {"edges": edges, "layers": layers, "programs": programs}.get(name.partition(".")[0], database)
    types = [type_ for type_ in source.TYPES if not options.types or type_ in options.types]
    if options.mlir:
        return mlir_plan.records_of(
            name, source, types, options, options.results / "texts" / f"{quote(name)}.json"
        )
    cases, kinds = [], {}
    for type_name in types:
        every = source.samples(name, type_name)
        chosen = database.some_of(every, options.most if source is database else None, options.seed)
        cases += chosen
        kinds |= {case.name: {"type": type_name, "weight": len(every) / len(chosen)} for case in chosen}
    # The table is what these cases show, so it must not stop them.
    with (
        mock.patch.object(refusals, "checked_pairs", Everything)
        if source is edges
        else contextlib.nullcontext()
    ):
        export = options.export or source is programs
        judged = judge(cases, devices, export)
    return [record(case, **kinds[case.name]) for case in judged]


def record(case, **kind):
    pairs = sorted(set(case.pairs))
    return {"name": case.name, "outcome": case.outcome, "detail": case.detail, "pairs": pairs, **kind}


def work(names, options):
    for name in names:
        start, records = time.perf_counter(), run(name, options)
        options.coverage.count(records if options.mlir else [])
        file_of(name, options).write_text(json.dumps(records))
        counts = collections.Counter(entry["outcome"] for entry in records)
        print(f"{name}: {dict(counts)}, {time.perf_counter() - start:.1f} s", flush=True)
        for entry in records:
            if is_our_fault(entry):
                print(
                    f"  {entry['outcome']} {entry['name']}: {' '.join(entry['detail'].split())[:300]}",
                    flush=True,
                )


def is_our_fault(record):
    """In the torch dialect, a fault of torch-mlir's only keeps a pair out of the table."""
    return record["outcome"] in FAULTS and not ("form" in record and mlir_table.suspects(record))


def file_of(name, options):
    return options.results / f"{quote(name)}.json"


def read(name, options):
    return json.loads(file_of(name, options).read_text())


def sweep(names, options):
    """A worker takes op after op. If it dies, the op that it had not finished is to blame."""
    (options.results / "texts").mkdir(parents=True, exist_ok=True)
    for name in names:
        path = file_of(name, options)
        if path.exists() and (not options.resume or any(map(is_our_fault, read(name, options)))):
            path.unlink()
        elif path.exists() and options.mlir:
            options.coverage.count(read(name, options))
    gc.freeze()
    while left := [name for name in names if not file_of(name, options).exists()]:
        worker = multiprocessing.get_context("fork").Process(target=work, args=(left, options))
        worker.start()
        worker.join()
        if worker.exitcode:
            name = next(name for name in left if not file_of(name, options).exists())
            print(f"  {CRASHED} {name}: exit status {worker.exitcode}", flush=True)
            record = {"name": name, "outcome": CRASHED, "pairs": [], "type": "", "weight": 1}
            file_of(name, options).write_text(json.dumps([record]))
    return {name: read(name, options) for name in names}


def report(title, records, by="type"):
    """The share that runs counts each sample for as many as it was drawn from."""
    print(f"\n{title:14}" + "".join(f"{outcome:>9}" for outcome in OUTCOMES) + "  share that runs")
    for label in dict.fromkeys(entry.get(by) for entry in records):
        counts, weights = collections.Counter(), collections.Counter()
        for entry in records:
            counts[entry["outcome"]] += entry.get(by) == label
            weights[entry["outcome"]] += entry["weight"] * (entry.get(by) == label)
        runs = weights[RIGHT] + weights[AS_WRITTEN]
        share = runs / max(weights.total() - weights[COMPLEX], 1)
        print(f"{label!s:14}" + "".join(f"{counts[outcome]:9,}" for outcome in OUTCOMES) + f"{share:17.1%}")


def conclude_mlir(records, is_complete, options):
    """A part of the sweep is judged by the table as it stands."""
    pairs = mlir_table.checked_pairs(records) if is_complete else checked_dialect.checked_pairs()
    records = mlir_table.with_gate(records, pairs)
    report("by form", records, "form")
    report("by type", records)
    faults = [entry for entry in records if entry["outcome"] in FAULTS]
    for entry in faults:
        print(f"  {entry['outcome']} {entry['name']}")
    return (
        is_complete and settle_table(checked_dialect.TABLE, mlir_table.table_text(pairs), options)
    ) or bool(faults)


def settle_table(path, table, options):
    if options.update:
        path.write_text(table)
    return None if table == path.read_text() else f"{path} is not what the sweep showed. Run it with --update"


def table_of(records):
    types = collections.defaultdict(set)
    for op, dtype in (pair for entry in records if entry["outcome"] == RIGHT for pair in entry["pairs"]):
        types[op].add(dtype)
    return "".join(f"{op:25} {' '.join(sorted(types[op]))}\n" for op in sorted(types))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the ops' names")
    parser.add_argument("--device", nargs="+", default=["reference"], help="'reference', 'vulkan', or a name")
    parser.add_argument("--types", nargs="+", help="only these, such as float32")
    parser.add_argument("--most", type=int, help="draw this many of an op's samples for each type")
    parser.add_argument("--export", action="store_true", help="trace every case with torch.export")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mlir", action="store_true", help="go through .mlir text")
    parser.add_argument("--forms", nargs="+", choices=mlir.FORMS, default=mlir.FORMS, help="only these texts")
    parser.add_argument("--results", type=Path, help="a folder for each op's, by default in build")
    parser.add_argument("--resume", action="store_true", help="keep the results of ops that had no fault")
    parser.add_argument("--update", action="store_true", help="write the table of checked ops")
    options = parser.parse_args()
    options.device = [None if device == "vulkan" else device for device in options.device]
    options.results = options.results or Path("build/mlir-ops" if options.mlir else "build/torch-ops")
    options.coverage = mlir_plan.Coverage()
    warnings.simplefilter("ignore")
    groups = {
        "edges": edges.NAMES,
        "programs": programs.NAMES,
        "ranged": ranged.NAMES,
        "op_db": database.operators(),
    }
    if options.mlir:
        mlir.warm_up()
        groups = {
            "edges": edges.NAMES,
            "layers": layers.NAMES,
            "op_db": groups["op_db"],
            "programs": programs.NAMES[:_MLIR_PROGRAMS],
        }
    chosen = [name for group in groups.values() for name in group if re.search(options.pattern, name)]
    if not chosen:
        return f"no case matches {options.pattern}"
    records = sweep(chosen, options)
    if options.mlir:
        is_complete = not (options.pattern or options.types or options.most) and options.forms == mlir.FORMS
        return conclude_mlir([entry for found in records.values() for entry in found], is_complete, options)
    for title, names in groups.items():
        if found := [entry for name in names for entry in records.get(name, [])]:
            report(title, found)
    if set(edges.NAMES) <= set(records) and not options.types:
        table = table_of([entry for name in edges.NAMES for entry in records[name]])
        if complaint := settle_table(checked.TABLE, table, options):
            return complaint
    return int(any(entry["outcome"] in FAULTS for found in records.values() for entry in found))


if __name__ == "__main__":
    sys.exit(main())
