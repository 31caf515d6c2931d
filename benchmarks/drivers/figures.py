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
    tokens: int = 1
    # If given, instructions are for each output, not product, and bytes for each row, not token.
    outputs: int = 0
    rows: int = 0


_DEPTHWISE_OUTPUTS = 144 * 56 * 56
MEASURES = {
    "decode": Measure(FORMATS, r"K=8192 N=2048"),
    "prefill": Measure(FORMATS, r"K=2048 N=8192", PROMPT),
    "experts": Measure(("experts",), rf"[KN]={EXPERT_WIDTH}\b", PROMPT),
    "w8a8": Measure(("w8a8",), r"K=4096 N=4096", rows=4096),
    "depthwise": Measure(("depthwise",), r"^depthwise", outputs=_DEPTHWISE_OUTPUTS, rows=_DEPTHWISE_OUTPUTS),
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
    found, entry = {}, artifact.manifest.entry_points[0]
    for name, measure in MEASURES.items():
        if model not in measure.models:
            continue
        steps = [
            x for x in steps_at(artifact, entry, measure.tokens) if re.search(measure.pattern, x.problem)
        ]
        if not steps:
            raise LookupError(f"no dispatch of {model} matches {measure.pattern}, so {name} has no count")
        # A model may take a long prompt in several calls.
        tokens = min(measure.tokens, entry.inputs[0].shape[0])
        found[name] = Figure(
            _rates(compile_steps(chip, artifact, steps), measure.outputs, measure.rows or tokens),
            tokens,
            uses_matrices=all(step.shader.uses_matrices for step in steps),
            has_single_rows=any(re.search(r"\bM=1 |up to 1 rows", step.problem) for step in steps),
        )
    return found


def _rates(kernels: list[Kernel], outputs: int, rows: int) -> Rates | None:
    counts = [kernel.count for kernel in kernels if kernel.count]
    if len(counts) < len(kernels):
        return None
    work = outputs or sum(kernel.step.dispatch.flops for kernel in kernels) / 2
    whole = sum(count.in_all for count in counts) / work
    # An output's cost includes its epilogue.
    hot = whole if outputs else sum(count.in_hot / count.share for count in counts) / work
    return Rates(hot, whole, sum(count.bytes_read for count in counts) / rows)
