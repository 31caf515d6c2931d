"""The updates of a scatter along a range of sizes."""

from torch_mlir import ir

from pipeline_ir.attributes import MAY_SKIP, VALID_UPDATES
from pipeline_ir.ranges import SKIPPED
from pipeline_ir.traversal import producer, top_level_ops
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.extents import is_whole
from pipeline_kernels._analysis.index import Index, variables
from pipeline_kernels._analysis.masks import box_within, unmasked
from pipeline_kernels._analysis.terms import Term


def note_valid_updates(entry: ir.Operation) -> None:
    """Records which updates a scatter does not skip. Fusion may store its indices, and so hide their mask."""
    for op in (op for op in top_level_ops(entry) if MAY_SKIP.is_on(op)):
        indices = op.operands[2]
        columns = list(concat.operands) if (concat := producer(indices, "tensor.concat")) else [indices]
        limits, point = [], variables("update", shape_of(indices)[:-1])
        for column in (column for column in columns if shape_of(column)[:-1] == shape_of(indices)[:-1]):
            limits += unmasked(Term(column, (*point, Index())), lambda filler: filler == SKIPPED)[1]
        if not is_whole(box := box_within(point, limits)):
            VALID_UPDATES.set(op, box)
