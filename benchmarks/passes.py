"""Each pass of the optimiser on against off, the whole optimiser on every model, and how its time grows.

python -m benchmarks.passes [effects] [zoo] [growth] [--model NAME ...]
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pipeline
from benchmarks.problem import Array
from benchmarks.table import Row, Table
from benchmarks.trial import STATISTICS, TrialSettings, relative_error, take_turns
from dialect_passes import DEFAULT_PASSES, optimize

PASS_NAMES = (*dict.fromkeys(pass_.name for pass_ in DEFAULT_PASSES), "assign-layouts")
GRAPH_SIZES = (2_000, 20_000)
_UNTIMED = "There is no time where the model compiles to the same shaders either way."


@dataclass(frozen=True)
class Subject:
    name: str
    module: Any
    inputs: list[Array]
    expected: Array
    bound: float

    def compile(self, off: Sequence[str] = ()) -> pipeline.Artifact:
        return pipeline.compile(self.module, disable=off, tuning=False)


def effects(settings: TrialSettings) -> Table:
    table = Table("Each pass off, against all on")
    for subject in (_from_zoo("unet_int8", by_torch_mlir=True), _from_zoo("unet_x86"), _shape_ops()):
        default = subject.compile()
        for name in PASS_NAMES:
            row = _compare(subject, subject.compile([name]), default, settings, table)
            table.rows.append({"model": subject.name, "pass": name} | row)
    table.notes.append(_UNTIMED)
    return table


def whole_zoo(names: Sequence[str], settings: TrialSettings) -> Table:
    table = Table("The optimiser off, against on")
    for subject in map(_from_zoo, names):
        row = _compare(subject, subject.compile(PASS_NAMES[:-1]), subject.compile(), settings, table)
        table.rows.append({"model": subject.name} | row)
    table.notes.append(_UNTIMED)
    return table


def growth() -> Table:
    from passes.deep_graphs import SHAPES, deep_graph

    table = Table("The optimiser's CPU time, in seconds")
    for shape in SHAPES:
        seconds = []
        for ops in GRAPH_SIZES:
            module, start = deep_graph(shape, ops).module, time.process_time()
            optimize(module)
            seconds.append(time.process_time() - start)
        row: Row = {f"{ops:,} ops": elapsed for ops, elapsed in zip(GRAPH_SIZES, seconds, strict=True)}
        table.rows.append({"graph": shape.__name__} | row | {"ratio": seconds[1] / seconds[0]})
    return table


def _from_zoo(name: str, by_torch_mlir: bool = False) -> Subject:
    import zoo

    sample = zoo.build(name)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "linalg.mlir")
        if by_torch_mlir:
            path.write_text(sample.torch_mlir_output("linalg-on-tensors"))
        module = pipeline.lower(path if by_torch_mlir else sample.program, "imported")
    return Subject(
        f"{name}, from torch-mlir" if by_torch_mlir else name,
        module,
        sample.inputs,
        sample.expected,
        sample.bound,
    )


def _shape_ops() -> Subject:
    """Codes that are dequantized only to be copied, padded and pooled."""
    from passes.graph import Graph, params

    with Graph() as g:
        q = params(0.05, 3)
        x = g.copy(g.transpose(g.dq(g.codes(64, 128, 128), q), [1, 2, 0]))
        x = g.cat([g.transpose(x, [2, 0, 1]), g.dq(g.codes(16, 128, 128), q)], 0)
        g.finish(g.max_pool(g.pad(x, [0, 0, 1], [0, 0, 1], -np.inf), 3))
    return Subject("copy, cat and pool", g.module, g.inputs, g.expected[0], 0)


def _compare(
    subject: Subject, off: pipeline.Artifact, on: pipeline.Artifact, settings: TrialSettings, table: Table
) -> Row:
    lists = [artifact.manifest.entry_points[0].dispatches for artifact in (off, on)]
    shaders = [
        [artifact.shaders[d.kernel] for d in dispatches]
        for artifact, dispatches in zip((off, on), lists, strict=True)
    ]
    moved = [sum(dispatch.bytes_moved for dispatch in dispatches) / 1e3 for dispatches in lists]
    row: Row = {"kB off": moved[0], "kB on": moved[1]}
    row |= {"dispatches off": len(lists[0]), "dispatches on": len(lists[1])}
    if shaders[0] == shaders[1]:
        return row
    time_off, time_on = _race(subject, (off, on), settings, table)
    return row | {"ms off": time_off, "ms on": time_on, "speed-up": time_off / time_on}


def _race(
    subject: Subject, artifacts: Sequence[pipeline.Artifact], settings: TrialSettings, table: Table
) -> list[float]:
    """The milliseconds of each, host to host. They take turns, so that they meet the same load."""
    with pipeline.load(artifacts[0]) as first, pipeline.load(artifacts[1]) as second:
        for model in (first, second):
            if not (error := relative_error(model(*subject.inputs), subject.expected)) <= subject.bound:
                table.failed = True
                table.notes.append(f"Wrong result on {subject.name}: relative error {error:.2g}")
        return take_turns([partial(model, *subject.inputs) for model in (first, second)], settings)


def main() -> int:
    import zoo

    parser = argparse.ArgumentParser(prog="python -m benchmarks.passes", description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="effects, zoo, growth; by default all")
    parser.add_argument("--model", choices=zoo.MODELS, action="append", help="instead of the whole zoo")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each pair")
    parser.add_argument("--statistic", choices=STATISTICS, default="median")
    arguments = parser.parse_args()
    settings = TrialSettings(False, arguments.seconds, arguments.statistic)
    sections = {
        "effects": lambda: effects(settings),
        "zoo": lambda: whole_zoo(arguments.model or list(zoo.MODELS), settings),
        "growth": growth,
    }
    if unknown := [name for name in arguments.sections if name not in sections]:
        parser.error(f"the sections are {', '.join(sections)}, not {unknown[0]}")
    failed = False
    for name in arguments.sections or sections:
        table = sections[name]()
        print(table.markdown() + "\n", flush=True)
        failed |= table.failed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
