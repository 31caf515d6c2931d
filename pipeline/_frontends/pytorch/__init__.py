"""PyTorch programs, through torch.export: traced, decomposed, and lowered node by node."""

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
