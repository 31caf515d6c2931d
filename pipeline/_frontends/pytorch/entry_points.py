"""From sources to functions: each entry point has one for each path that its model takes."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.entries import entry_names
from pipeline._frontends.common.finishing import finish_module
from pipeline._frontends.common.ranged_entry import InputSizes, define_entry
from pipeline._frontends.common.shapes import Shapes, for_each_model
from pipeline._frontends.pytorch.branches import join_branches
from pipeline._frontends.pytorch.computed_once import skip_kept_state
from pipeline._frontends.pytorch.exporting import at_each_shape
from pipeline._frontends.pytorch.graph_import import import_program
from pipeline._frontends.pytorch.missing_ops import missing_ops
from pipeline._frontends.pytorch.paths import TracedPaths, follow_paths
from pipeline._frontends.pytorch.refusals import Refusals
from pipeline._frontends.pytorch.state import find_state
from pipeline._frontends.pytorch.tracing.python_state import refusal
from pipeline._frontends.pytorch.tracing.snapshot import Identity
from pipeline_errors import UsageError
from pipeline_ir import ranges, sizes
from pipeline_ir.progress import report
from pipeline_ir.sizes import RangeError
from pipeline_ir.sizes.sets import sizes_taken
from pipeline_ir.traversal import functions_by_name


def import_entry_points(
    sources: Mapping[str, Any], examples: Mapping[str, Any], shapes: Sequence[Shapes]
) -> ir.Module:
    module, refusals = ir.Module.create(), Refusals()
    with missing_ops():
        report("reading the model")
        models: dict[str, Any] = {}
        origins: dict[str, Any] = {}
        loaded = for_each_model(
            sources, shapes, lambda key, own: at_each_shape(sources[key], examples.get(key), own)
        )
        for name, variants in loaded.items():
            named = dict(zip(entry_names(name, len(variants)), variants, strict=True))
            models |= named
            origins |= dict.fromkeys(named, sources[name])
        entries = _traced(models, refusals)
        _define(module, entries, origins, refusals)
    refusals.raise_all()
    finish_module(module)
    for entry, paths in entries.items():
        if len(paths.found) > 1:
            branches = [functions_by_name(module)[name] for name in _function_names(entry, paths)]
            join_branches(module, branches, list(paths.shapes.values()))
        else:
            skip_kept_state(module, functions_by_name(module)[entry])
        _check_ranges_are_kept(functions_by_name(module)[entry], paths.failures)
    return module


def _traced(models: Mapping[str, Any], refusals: Refusals) -> dict[str, TracedPaths]:
    """If one trace writes a Python variable that another can reach, that one is traced again, knowing it."""
    entries: dict[str, TracedPaths] = {}
    for entry, model in models.items():
        with refusals.collecting():
            entries[entry] = follow_paths(model, {})
    traces = [effects for paths in entries.values() for effects in paths.effects]
    shared: dict[Identity, bool] = {}
    for writer, other in itertools.permutations(traces, 2):
        if writer.initialized and not writer.written.keys().isdisjoint(other.written):
            raise refusal(writer.initialized)
        for variable, could_be_state in writer.written.items():
            if variable[0] in other.owners and variable not in other.written:
                shared[variable] = shared.get(variable, True) and could_be_state
    owners = {owner for owner, _ in shared}
    for entry, paths in entries.items():
        if any(owners & effects.owners for effects in paths.effects):
            entries[entry] = follow_paths(models[entry], shared)
    return entries


def _function_names(entry: str, paths: TracedPaths) -> list[str]:
    return [entry, *(f"{entry}.branch_{number}" for number in range(1, len(paths.found)))]


def _define(
    module: ir.Module, entries: Mapping[str, TracedPaths], origins: Mapping[str, Any], refusals: Refusals
) -> None:
    functions = {
        name: (entry, path)
        for entry, paths in entries.items()
        for name, path in zip(_function_names(entry, paths), paths.found, strict=True)
    }
    state = find_state(
        {name: path.program for name, (_, path) in functions.items()},
        {name: origins[entry] for name, (entry, _) in functions.items()},
    )
    for reason in (reason for paths in entries.values() for reason in paths.refusals):
        refusals.add(RangeError(reason))
    # The branches of an entry point share one tensor of sizes, in which each measures into slots of its own.
    shared = {
        entry: InputSizes(paths.shapes).symbols for entry, paths in entries.items() if len(paths.found) > 1
    }
    for name, (entry, path) in functions.items():
        define = partial(import_program, module, name, path.program, state[name], path.decoders)
        with refusals.collecting():
            define_entry(module, path.shapes, define, shared.get(entry, ()))
            if entry in shared:
                shared[entry] += ranges.symbols_in(functions_by_name(module)[name])[len(shared[entry]) :]


def _check_ranges_are_kept(entry: ir.Operation, failures: Sequence[str]) -> None:
    """A model that halves a size may take only every second one. It may not drop a whole end of a range."""
    for condition, message in ranges.conditions_of(entry):
        for symbol, taken in sizes_taken(condition).items():
            period = np.diff(taken).max(initial=1)
            if not taken.size or max(taken[0] - symbol.least, symbol.most - taken[-1]) >= period:
                kept = "..".join(map(str, np.unique(taken[[0, -1]]))) if taken.size else "none of them"
                narrowed = (
                    f"{sizes.describe(symbol.size)}, of which the model takes only {kept}. Narrow the range"
                )
                raise UsageError("\n".join([f"{narrowed}: {message}", *failures]))
