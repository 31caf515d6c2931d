"""The optimiser: its passes, run until none has anything left to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._census import Census
from dialect_passes._passes import DEFAULT_PASSES
from dialect_passes._rewriting.driver import apply_rules
from dialect_passes._rewriting.passes import Pass
from dialect_passes._rewriting.pattern import Remark

# Real models settle long before. A graph built so that passes must take turns op by op would cost a sweep
# for each, so after this many turns the passes share one driver.
_MOST_TURNS = 12


@dataclass(frozen=True)
class Explanation:
    """The rewrites that fired, in order, then those that decline the final IR."""

    remarks: list[Remark]
    before: Census
    after: Census


def optimize(
    module: ir.Module,
    passes: Sequence[Pass] = DEFAULT_PASSES,
    after_pass: Callable[[str, ir.Module], object] | None = None,
) -> Explanation:
    """Optimises in place. A pass runs only while those before it have nothing to do.

    `after_pass` is given the name of each pass that has just changed the module.
    """
    before = Census.of(module)
    fired: list[Remark] = []
    declined: dict[int, list[Remark]] = {}
    at = turns = 0
    while at < len(passes):
        if turns < _MOST_TURNS or not passes[at].patterns:
            remarks = passes[at].run(module)
        else:
            rules = [(each.name, pattern) for each in passes[: at + 1] for pattern in each.patterns]
            remarks = apply_rules(module.operation, rules)
            declined.clear()
        declined[at] = [remark for remark in remarks if not remark.fired]
        changes = [remark for remark in remarks if remark.fired]
        fired += changes
        if changes and after_pass is not None:
            after_pass(" + ".join(dict.fromkeys(remark.pass_name for remark in changes)), module)
        # A change may give the earlier passes new work.
        restart = bool(changes) and at > 0 and turns < _MOST_TURNS
        at, turns = (0, turns + 1) if restart else (at + 1, turns)
    refusals = {(r.pattern, r.message, r.location): r for remarks in declined.values() for r in remarks}
    return Explanation([*fired, *refusals.values()], before, Census.of(module))
