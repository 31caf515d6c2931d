"""What a verification found, and the words for it."""

from dataclasses import dataclass, replace
from typing import Literal

from pipeline._tools.verify.bounds import Bounds, Difference
from pipeline._units import format_count

Stage = Literal["import", "pass", "phase", "dispatch", "model"]


@dataclass(frozen=True)
class Finding:
    """One step of one entry point. `difference` is that of its worst call."""

    stage: Stage
    # Of the framework, pass, phase, dispatch or entry point.
    name: str
    entry_point: str
    difference: Difference
    bounds: Bounds
    # The calls that were compared, the worst first.
    calls: tuple[str, ...] = ()
    # A dispatch's kind of kernel.
    kind: str = ""
    # Where in the model a dispatch comes from, or the first layer in which the import departs.
    source: str = ""
    # Why there were no results to compare, if there were none.
    failure: str = ""
    # Why a call could not be checked, if one could not.
    skipped: str = ""
    # Why a difference that looks large is put down to near-ties, if it is.
    near_ties: str = ""
    # Why a pass of this step proves little, if that is so.
    doubt: str = ""

    @property
    def passed(self) -> bool:
        return self.difference.within_bounds

    @property
    def step(self) -> str:
        return {
            "import": f"the import, against {self.name}",
            "model": "the whole model",
            "dispatch": f"{self.name} ({self.kind})",
        }.get(self.stage, f"{self.stage} {self.name}")

    @property
    def outcome(self) -> str:
        difference = self.difference
        if self.failure:
            return f"fails: {self.failure}"
        if not self.calls:
            return "not compared"
        if not difference.elements:
            return "exact" if self.passed else "the results have other shapes or types"
        return (
            f"{difference.elements:,} of {difference.of:,} elements differ, by at most "
            f"{difference.largest:.3g}; relative error {difference.relative_error:.2g}"
        ) + (f", from near-ties: {self.near_ties}" if self.near_ties else "")

    @property
    def gaps(self) -> list[str]:
        skipped = [f"The import was not compared with {self.name}: {self.skipped}"] if self.skipped else []
        doubt = f"Only a loose bound holds {self.step}, in {self.entry_point}: {self.doubt}"
        return skipped + [doubt] * bool(self.doubt and self.passed)

    def joined(self, other: "Finding") -> "Finding":
        """Merged with the same step's finding for other calls."""
        worse, better = sorted(
            (self, other), key=lambda finding: (bool(finding.calls), finding.difference.badness), reverse=True
        )
        return replace(
            worse,
            calls=worse.calls + better.calls,
            skipped=self.skipped or other.skipped,
            doubt=self.doubt or other.doubt,
        )


@dataclass(frozen=True)
class Verification:
    """What `pipeline.verify` returns. It is true if it passed, and prints as its verdict."""

    device: str
    # In the order in which they ran, which ended at the first that departs.
    steps: tuple[Finding, ...]
    # What was not checked, as sentences.
    gaps: tuple[str, ...] = ()

    @property
    def departure(self) -> Finding | None:
        return next((step for step in self.steps if not step.passed), None)

    @property
    def passed(self) -> bool:
        return self.departure is None

    @property
    def verified(self) -> bool:
        """Whether it passed with no gaps, so that no result rests on our own import alone."""
        return self.passed and not self.gaps

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        if step := self.departure:
            return _departure(step)
        stages = [step.stage for step in self.steps]
        counts = " and ".join(format_count(stages.count(stage), stage) for stage in ("pass", "dispatch"))
        agreement = f"on {self.device}: {counts} agree with the reference"
        if self.gaps:
            return "\n".join([f"Checked only in part {agreement}.", *self.gaps])
        frameworks = " and ".join(dict.fromkeys(step.name for step in self.steps if step.stage == "import"))
        if frameworks:
            return f"Verified {agreement}, and the reference with {frameworks}"
        return (
            f"Verified {agreement}. No framework was compared: that runs the model's linalg as we import it"
        )


def _departure(finding: Finding) -> str:
    where, result = f"In {finding.calls[0]}", f"in result {finding.difference.result}"
    if finding.stage != "import":
        place = f"{finding.source}: " if finding.source else ""
        return f"{place}{finding.step} departs from the reference, {result}: {finding.outcome}. {where}"
    layer = f"first in the layer {finding.source}" if finding.source else result
    return f"the import departs from {finding.name}, {layer}: {finding.outcome}. {where}"
