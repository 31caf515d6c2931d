"""The steps of the `dispatches` phase, in order."""

import itertools
from collections.abc import Iterator
from functools import partial

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from pipeline_ir.accumulators import widen_accumulators
from pipeline_ir.progress import counted, report
from pipeline_ir.remembering import unchanging
from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import functions_by_name
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.records import ALLOCATIONS, text, to_attribute
from pipeline_kernels._analysis.specializations import ranged_bodies, with_specializations
from pipeline_kernels._kernels.selection import select_kernel
from pipeline_kernels._options import Options
from pipeline_kernels._passes.assign_layouts import assign_layouts
from pipeline_kernels._passes.common.editing import erase_dead_ops
from pipeline_kernels._passes.common.identical import Twins, copy_attributes, first_twins
from pipeline_kernels._passes.fold_constants import constant_derived, fold_constants
from pipeline_kernels._passes.form_attention.rewrite import form_attention
from pipeline_kernels._passes.form_contractions.dequantized import pad_codes
from pipeline_kernels._passes.form_contractions.rewrite import form_contractions
from pipeline_kernels._passes.fuse.concats import place_concats, split_long_concats
from pipeline_kernels._passes.fuse.groups import Graph, Group, attention_ops, grow_groups
from pipeline_kernels._passes.fuse.merging import merge_groups
from pipeline_kernels._passes.fuse.outline import outline
from pipeline_kernels._passes.fuse.producers import fuse_producers
from pipeline_kernels._passes.fuse.prologues import join_row_readers, join_thin_linears
from pipeline_kernels._passes.fuse.updates import separate_storage
from pipeline_kernels._passes.insert_checks import check_divisors, merge_assertions
from pipeline_kernels._passes.narrow_activations import narrow_activations
from pipeline_kernels._passes.normalize import generalize, normalize
from pipeline_kernels._passes.pack_constants import pack_small_codes, share_tied_tables, split_large_constants
from pipeline_kernels._passes.plan_memory import MemoryPlanner
from pipeline_kernels._passes.settle_scatters import settle_wide_scatters
from pipeline_kernels._passes.share_scales import share_scales
from pipeline_kernels._passes.skip_padding import note_demand, note_valid_updates
from pipeline_kernels._passes.split_reductions.contractions import split_contractions
from pipeline_kernels._passes.split_reductions.rows import split_rows


def form_dispatches(module: ir.Module, options: Options) -> None:
    """Leaves each entry point as calls of one private function per dispatch, with all memory planned."""
    limit = options.target.max_buffer_bytes
    with module.context, ir.Location.unknown():
        normalize(module)
        entries = entry_points(module)
        for entry in entries:
            with unchanging():
                pad_codes(entry)
                form_contractions(entry, options)
            form_attention(entry, options)
        report("folding constants")
        generalize(module)
        for entry in entries:
            widen_accumulators(entry)
            fold_constants(entry)
        _share_equal_ops(module)
        for entry in entries:
            check_divisors(entry)
            merge_assertions(entry)
            with unchanging():
                ops = _outside_attention(entry)
            if options.precision == "f16":
                narrow_activations(ops, constant_derived(entry), options)
            split_rows(ops, options.target)
            split_contractions(ops, options.target)
            erase_dead_ops(entry)
        # This folds, and so would undo the sharing of tables if it came after.
        generalize(module)
        for entry in entries:
            settle_wide_scatters(entry)
            pack_small_codes(entry)
            share_tied_tables(entry)
            split_large_constants(entry, limit)
        _share_equal_ops(module)
        report("fusing")
        taken = functions_by_name(module)
        names = (name for n in itertools.count() if (name := f"dispatch_{n}") not in taken)
        for entry in entries:
            note_valid_updates(entry)
            _fuse(entry, names, options)
        share_scales(module, entries, options.target)
        with unchanging():
            _choose_kernels(module, options)


def _choose_kernels(module: ir.Module, options: Options) -> None:
    """Layers repeat, so a dispatch that is like an earlier one takes that one's choices."""
    functions, entries = functions_by_name(module), entry_points(module)
    for body, symbols in ranged_bodies(module):
        note_demand(body, partial(_callee, functions), symbols)
    twins = first_twins([each for each in functions.values() if each not in entries])
    for name, twin in counted("choosing kernels", twins.items()):
        if functions[name] == twin:
            select_kernel(twin, options)
        else:
            copy_attributes(twin, functions[name])
    plan_memory(module, options, twins)


def _share_equal_ops(module: ir.Module) -> None:
    PassManager.parse("builtin.module(func.func(cse))").run(module.operation)


def _outside_attention(entry: ir.Operation) -> list[ir.Operation]:
    graph = Graph(entry, [])
    inside = {each for op in graph.ops if Contraction.of(op) for each in attention_ops(graph, op)}
    return [op for op in graph.ops if op not in inside]


def _fuse(entry: ir.Operation, names: Iterator[str], options: Options) -> None:
    graph = Graph(entry, split_long_concats(entry) + separate_storage(entry))
    with unchanging():
        outline(graph, _groups(graph, options), names)


def _groups(graph: Graph, options: Options) -> list[Group]:
    grow_groups(graph, options.target)
    placed = place_concats(graph) if options.assigns_layouts else []
    groups = fuse_producers(graph, placed)
    if options.target.saves_dispatches:
        groups = join_row_readers(graph, groups)
    groups = merge_groups(graph, groups, options.target)
    if options.target.saves_dispatches:
        groups = join_thin_linears(graph, groups, options.target)
    return groups


def plan_memory(module: ir.Module, options: Options, twins: Twins | None = None) -> None:
    callee_of, planner = (
        partial(_callee, functions_by_name(module)),
        MemoryPlanner(options.target.max_buffer_bytes),
    )

    for entries in with_specializations(module):
        layouts = (
            assign_layouts(each, partial(_callee, twins) if twins else callee_of, options) for each in entries
        )
        planner.plan(
            entries, callee_of, {value: layout for each in layouts for value, layout in each.items()}
        )
    module.operation.attributes[ALLOCATIONS] = to_attribute(planner.allocations)


def _callee(functions: dict[str, ir.Operation], call: ir.Operation) -> ir.Operation:
    return functions[text(call, "callee")]
