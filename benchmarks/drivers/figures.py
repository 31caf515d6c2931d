"""The counts that have goals, each from one dispatch of a model."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import pipeline
from benchmarks.drivers.chips import Chip
from benchmarks.drivers.kernels import Kernel, compile_steps, steps_at
from benchmarks.drivers.models import EXPERT_WIDTH, FORMATS

PROMPT = 512
# On matrices the unit is a block of 16×16×16 products, which 32 invocations share.
BLOCK = 16**3 // 32


@dataclass(frozen=True)
class Measure:
    models: tuple[str, ...]
    # What the kind and sizes of its dispatches match, in a call of so many tokens.
    pattern: str
    tokens: int
    # What the model asks of them for each token or row, without padding.
    products: int
    # Those of a model without tokens.
    rows: int = 0
    # Whether the count is for an output, and so has to include the epilogue.
    is_for_outputs: bool = False


MEASURES = {
    "decode": Measure(FORMATS, r"K=8192 N=2048", 1, 8192 * 2048),
    "prefill": Measure(FORMATS, r"K=2048 N=8192", PROMPT, 2 * 2048 * 8192),
    "experts": Measure(("experts",), rf"[KN]={EXPERT_WIDTH}\b", PROMPT, 8 * 3 * 2048 * EXPERT_WIDTH),
    "w8a8": Measure(("w8a8",), r"K=4096 N=4096", 1, 4096 * 4096, rows=4096),
    "depthwise": Measure(("depthwise",), r"^depthwise", 1, 9, rows=144 * 56 * 56, is_for_outputs=True),
}


class Rates(NamedTuple):
    # Instructions: of the hot loop, and of the whole shader.
    hot: float
    whole: float
    bytes_read: float


@dataclass(frozen=True)
class Figure:
    """Of all the dispatches that match."""

    rates: Rates | None
    tokens: int
    uses_matrices: bool
    has_single_rows: bool


def figures(model: str, chip: Chip, artifact: pipeline.Artifact) -> dict[str, Figure]:
    measures = {name: measure for name, measure in MEASURES.items() if model in measure.models}
    return {name: _figure(measure, chip, artifact) for name, measure in measures.items()}


def _figure(measure: Measure, chip: Chip, artifact: pipeline.Artifact) -> Figure:
    entry = artifact.manifest.entry_points[0]
    # A model may take a long prompt in several calls.
    tokens = min(measure.tokens, entry.inputs[0].shape[0])
    steps = [step for step in steps_at(artifact, entry, tokens) if re.search(measure.pattern, step.problem)]
    rows = measure.rows or tokens
    if sum(step.dispatch.flops for step in steps) < 2 * rows * measure.products:
        raise LookupError(f"the dispatches that match {measure.pattern} do not do all of the work")
    return Figure(
        _rates(measure, compile_steps(chip, artifact, steps), rows),
        tokens,
        uses_matrices=all(step.shader.uses_matrices for step in steps),
        has_single_rows=any(re.search(r"\bM=1 |up to 1 row", step.problem) for step in steps),
    )


def _rates(measure: Measure, kernels: list[Kernel], rows: int) -> Rates | None:
    counts = [kernel.count for kernel in kernels if kernel.count]
    if len(counts) < len(kernels):
        return None
    hot, whole = sum(count.in_hot / count.share for count in counts), sum(count.in_all for count in counts)
    bytes_read = sum(count.bytes_read for count in counts) / rows
    if measure.is_for_outputs:
        return Rates(whole / rows, whole / rows, bytes_read)
    return Rates(hot / (rows * measure.products), whole / (rows * measure.products), bytes_read)
