"""PyTorch programs. A model goes through these steps, which `entry_points` drives:

1. `exporting` and `archive` give a module or an exported program. `tracing` runs `torch.export` on a module,
   and writes its loops and branches as `regions`.
2. With ranges, `paths` traces again for the sizes at which the model takes another branch. `guards` tells
   which sizes a trace is right for.
3. `decompose` reduces each graph to the ops of `aten`, and `graph_edits` to the forms that those take.
4. `graph_import` builds a function, and `graph_lowering` each node in it. `symbols` knows its sizes, and
   `refusals` names what cannot be.
5. `branches` joins the functions of one model into one entry point.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from torch_mlir import ir

from pipeline._frontends.common.shapes import Shapes
from pipeline._frontends.pytorch.quiet import quietly
from pipeline_errors import UsageError
from pipeline_ir.progress import report

# Tracing patches torch's own classes while it runs, so only one thread may trace.
TRACING = threading.RLock()


def import_programs(
    sources: Mapping[str, Any], examples: Mapping[str, Any], shapes: Sequence[Shapes]
) -> ir.Module:
    """One module, with an entry point for each source at each of its shapes."""
    if not isinstance(examples, Mapping):
        raise UsageError("with a dict of models, example_inputs is a dict with the same keys")
    with TRACING, quietly():
        report("starting PyTorch")
        # torchao writes warnings as it is imported.
        from pipeline._frontends.pytorch.entry_points import import_entry_points

        return import_entry_points(sources, examples, shapes)
