"""The named passes, and the table of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from torch_mlir import ir

from dialect_passes._lowering.quant import lower_quant
from dialect_passes._lowering.scatter import expand_scatter
from dialect_passes._patterns.cancel_pair import CANCEL_PAIR
from dialect_passes._patterns.drop_clamp import DROP_CLAMP
from dialect_passes._patterns.drop_unused import DROP_UNUSED
from dialect_passes._patterns.forward_copy import FORWARD_COPY
from dialect_passes._patterns.fuse_requantize import FUSE_REQUANTIZE
from dialect_passes._patterns.hoist_out_of_loop import HOIST_OUT_OF_LOOP
from dialect_passes._patterns.hoist_over_cat import HOIST_OVER_CAT
from dialect_passes._patterns.hoist_over_move import HOIST_OVER_MOVE
from dialect_passes._patterns.integer_product import INTEGER_PRODUCT, INTEGER_SUM
from dialect_passes._patterns.merge_reshapes import MERGE_RESHAPES
from dialect_passes._patterns.merge_transposes import MERGE_TRANSPOSES
from dialect_passes._patterns.raise_casts import RAISE_DEQUANTIZE, RAISE_QUANTIZE
from dialect_passes._patterns.remove_fake_quant import REMOVE_PAIR
from dialect_passes._patterns.requantize_sums import FIXED_POINT, REQUANTIZE_SUMS
from dialect_passes._patterns.share import SHARE_CODES, SHARE_QUANTIZE
from dialect_passes._patterns.sink_below_cat import SINK_BELOW_CAT
from dialect_passes._patterns.sink_below_move import SINK_BELOW_MOVE
from dialect_passes._patterns.sink_into_region import SINK_INTO_REGION
from dialect_passes._patterns.slice_of_cat import SLICE_OF_CAT
from dialect_passes._patterns.slice_of_pad import SLICE_OF_PAD
from dialect_passes._patterns.split_cat import SPLIT_CAT
from dialect_passes._patterns.tabulate import TABULATE
from dialect_passes._quantizer.apply import PASS_NAME, quantize_model
from dialect_passes._quantizer.observed import forget_calibration
from dialect_passes._quantizer.recipe import Recipe
from dialect_passes._rewriting.passes import Pass
from dialect_passes._rewriting.pattern import Pattern, Remark
from dialect_passes._rewriting.settle import settle
from pipeline_errors import UsageError
from pipeline_ir.foreign import own_operation


@dataclass(frozen=True)
class RaiseQuant(Pass):
    """Turn the arithmetic that torch-mlir leaves back into quant ops."""

    name = "raise-quant"
    patterns = (RAISE_QUANTIZE, RAISE_DEQUANTIZE)


@dataclass(frozen=True)
class EliminateCopies(Pass):
    """Remove ops that hand on their input unchanged, and transposes and reshapes that undo each other."""

    name = "eliminate-copies"
    patterns = (FORWARD_COPY, MERGE_TRANSPOSES, MERGE_RESHAPES, SLICE_OF_PAD, DROP_UNUSED)


@dataclass(frozen=True)
class SinkDequantize(Pass):
    """Move a dequantize below the ops that only move its elements."""

    name = "sink-dequantize"
    patterns = (SINK_BELOW_MOVE, SINK_BELOW_CAT, SINK_INTO_REGION, SLICE_OF_CAT)


@dataclass(frozen=True)
class HoistQuantize(Pass):
    """Move a quantize above the ops that only move its elements."""

    name = "hoist-quantize"
    patterns = (HOIST_OUT_OF_LOOP, SHARE_QUANTIZE, SHARE_CODES, HOIST_OVER_CAT, HOIST_OVER_MOVE, SLICE_OF_CAT)


@dataclass(frozen=True)
class SplitQuantizedCat(Pass):
    """Give each group of equal quantizes its own copy of a float cat that has a dequantized input."""

    name = "split-quantized-cat"
    patterns = (SPLIT_CAT,)


@dataclass(frozen=True)
class FoldQdq(Pass):
    """Cancel or fuse dequantize and quantize, share equal quantizes, and drop implied clamps."""

    name = "fold-qdq"
    # No other rewrite sees through a fused requantize, so a pipeline leaves that for its end.
    requantize: bool = True

    @property
    def patterns(self) -> Sequence[Pattern[Any]]:  # type: ignore[override]
        folds = (SHARE_QUANTIZE, SHARE_CODES, DROP_CLAMP, CANCEL_PAIR)
        return (*folds, FUSE_REQUANTIZE) if self.requantize else folds


@dataclass(frozen=True)
class RemoveFakeQuant(Pass):
    """Remove a quantize and the dequantize after it. This changes results."""

    name = "remove-fake-quant"
    patterns = (REMOVE_PAIR, SLICE_OF_PAD)


@dataclass(frozen=True)
class IntegerOps(Pass):
    """Turn products of dequantized operands into integer ops and a requantize. A code may change by one."""

    name = "integer-ops"
    # Requantize with integers alone, and do the same to the other layers between codes.
    fixed_point: bool = False

    @property
    def patterns(self) -> Sequence[Pattern[Any]]:  # type: ignore[override]
        if self.fixed_point:
            return INTEGER_PRODUCT, INTEGER_SUM, FIXED_POINT, TABULATE
        return INTEGER_PRODUCT, REQUANTIZE_SUMS


@dataclass(frozen=True)
class QuantizeModel(Pass):
    """Quantize the layers of a float model. This changes results."""

    name = PASS_NAME
    scheme: str = "int8"
    # Layers with a scheme of their own, as in `head:float,encoder.*:int8`.
    layers: str = ""

    def __post_init__(self) -> None:
        _ = self.recipe

    @property
    def recipe(self) -> Recipe:
        pairs = [entry.rpartition(":") for entry in self.layers.split(",") if entry]
        if wrong := [scheme for name, _, scheme in pairs if not name]:
            raise UsageError(f"layers takes a name and a scheme, as in head:float, and not '{wrong[0]}'")
        return Recipe(self.scheme, {name: scheme for name, _, scheme in pairs})

    def run(self, module: ir.Module | ir.Operation) -> list[Remark]:
        remarks: list[Remark] = []
        quantize_model(own_operation(module), self.recipe, remarks)
        forget_calibration(module)
        return remarks


@dataclass(frozen=True)
class LowerQuant(Pass):
    """Turn quant ops into exact arithmetic, and quant types into their storage types."""

    name = "lower-quant"

    def run(self, module: ir.Module | ir.Operation) -> list[Remark]:
        lower_quant(module)
        return []


@dataclass(frozen=True)
class ExpandScatter(Pass):
    """Turn tensor.scatter into loops."""

    name = "expand-scatter"

    def run(self, module: ir.Module | ir.Operation) -> list[Remark]:
        expand_scatter(module)
        return []


@dataclass(frozen=True)
class Optimize(Pass):
    """Run the exact passes until none has anything left to do."""

    name = "optimize"

    def run(self, module: ir.Module | ir.Operation) -> list[Remark]:
        return settle(own_operation(module), DEFAULT_PASSES)


# What `optimize` runs, by priority.
DEFAULT_PASSES: tuple[Pass, ...] = (
    RaiseQuant(),
    EliminateCopies(),
    SinkDequantize(),
    HoistQuantize(),
    SplitQuantizedCat(),
    FoldQdq(requantize=False),
    FoldQdq(),
)

PASSES: Mapping[str, type[Pass]] = MappingProxyType(
    {
        pass_.name: type(pass_)
        for pass_ in (
            *DEFAULT_PASSES,
            RemoveFakeQuant(),
            IntegerOps(),
            QuantizeModel(),
            Optimize(),
            LowerQuant(),
            ExpandScatter(),
        )
    }
)
