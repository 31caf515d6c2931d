"""Decides which ops share a kernel, and moves each such group into a function of its own."""

import itertools

from torch_mlir import ir

from pipeline_ir.control import graphs
from pipeline_ir.remembering import unchanging
from pipeline_ir.traversal import functions_by_name
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.scatters import note_valid_updates
from pipeline_kernels._passes.fuse.concats import place_concats, split_long_concats
from pipeline_kernels._passes.fuse.custom_ops import store_custom_tensors
from pipeline_kernels._passes.fuse.groups import Graph, Group, grow_groups
from pipeline_kernels._passes.fuse.merging import merge_groups
from pipeline_kernels._passes.fuse.outline import outline
from pipeline_kernels._passes.fuse.producers import fuse_producers
from pipeline_kernels._passes.fuse.prologues import join_row_readers, join_thin_linears
from pipeline_kernels._passes.fuse.updates import separate_storage


@module_pass(
    needs="Normal form, with constants packed",
    leaves="Entry points hold only constants, concats, loops, branches and calls of dispatches",
)
def fuse(module: ir.Module, options: KernelOptions) -> None:
    """Group ops into dispatches, and outline each group as a function."""
    taken = functions_by_name(module)
    names = (name for number in itertools.count() if (name := f"dispatch_{number}") not in taken)
    for entry in graphs(module):
        note_valid_updates(entry)
        graph = Graph(
            entry, split_long_concats(entry) + store_custom_tensors(entry) + separate_storage(entry)
        )
        with unchanging():
            outline(graph, _groups(graph, options), names)


def _groups(graph: Graph, options: KernelOptions) -> list[Group]:
    target = options.target
    grow_groups(graph, target)
    # To write into a part of a concat is to take a strided layout.
    placed = [] if "assign-layouts" in options.disabled else place_concats(graph)
    groups = fuse_producers(graph, placed)
    if not target.saves_dispatches:
        return merge_groups(graph, groups, target)
    return join_thin_linears(graph, merge_groups(graph, join_row_readers(graph, groups), target), target)
