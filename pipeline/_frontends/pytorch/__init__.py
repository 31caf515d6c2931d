"""PyTorch programs, through torch.export and torch-mlir's FX importer."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch_mlir import ir

from pipeline._frontends.entries import entry_names
from pipeline._frontends.lowering import lower_module
from pipeline._frontends.pytorch.quiet import quietly
from pipeline._frontends.ranged_entry import define_entry
from pipeline._frontends.shapes import Shapes
from pipeline_errors import UsageError
from pipeline_ir.progress import report

# Tracing patches torch's own classes while it runs, so only one thread may trace.
_TRACING = threading.RLock()


def import_programs(
    sources: Mapping[str, Any], examples: Mapping[str, Any], shapes: Sequence[Shapes], keep: Sequence[str]
) -> ir.Module:
    """One module, with an entry point for each source at each of its shapes."""
    if not isinstance(examples, Mapping):
        raise UsageError("with a dict of models, example_inputs is a dict with the same keys")
    with _TRACING, quietly():
        report("starting PyTorch")
        # torchao writes warnings as it is imported.
        from pipeline._frontends.pytorch.block_scaled import with_stand_ins
        from pipeline._frontends.pytorch.decompose import decompose
        from pipeline._frontends.pytorch.exporting import sized_programs
        from pipeline._frontends.pytorch.graph_import import import_program
        from pipeline._frontends.pytorch.missing_ops import missing_ops
        from pipeline._frontends.pytorch.state import find_state, refuse_changes_to_shared_storage

        module, programs, decoders, ranges = ir.Module.create(), {}, {}, {}
        origins = {}
        with missing_ops():
            for name, source in sources.items():
                report("reading the model")
                variants = sized_programs(source, examples.get(name), shapes)
                for entry, variant in zip(entry_names(name, len(variants)), variants, strict=True):
                    plain, decoders[entry] = with_stand_ins(variant.program)
                    ranges[entry], origins[entry] = variant.shapes, source
                    report("decomposing")
                    refuse_changes_to_shared_storage(plain)
                    programs[entry] = decompose(plain)
            state = find_state(programs, origins)
            for name, program in programs.items():
                define = partial(import_program, module, name, program, state[name], decoders[name])
                define_entry(module, ranges[name], define)
    lower_module(module, keep=keep)
    return module
