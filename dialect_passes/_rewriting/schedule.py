"""Runs several passes until none has anything left to do."""

from collections.abc import Callable, Sequence

from torch_mlir import ir

from dialect_passes._rewriting.driver import apply_rules
from dialect_passes._rewriting.passes import Pass
from dialect_passes._rewriting.pattern import Remark
from pipeline_ir.progress import report

# Real models settle long before. A graph built so that passes must take turns op by op would cost a sweep
# for each, so after this many turns the passes share one driver.
_MOST_TURNS = 12


def settle(
    root: ir.Operation, passes: Sequence[Pass], after_pass: Callable[[str], object] = lambda name: None
) -> list[Remark]:
    """A pass runs only while those before it have nothing to do.

    Returns the rewrites that fired, in order, then those that decline the final IR.
    """
    fired: list[Remark] = []
    declined: dict[int, list[Remark]] = {}
    at = turns = 0
    while at < len(passes):
        report(passes[at].name)
        if turns < _MOST_TURNS or not passes[at].patterns:
            with root.context, root.location:
                remarks = passes[at].run(root) or []
        else:
            rules = [(each.name, pattern) for each in passes[: at + 1] for pattern in each.patterns]
            remarks = apply_rules(root, rules)
            declined.clear()
        declined[at] = [remark for remark in remarks if not remark.fired]
        changes = [remark for remark in remarks if remark.fired]
        fired += changes
        if not passes[at].patterns:
            after_pass(passes[at].name)  # Only patterns are sure to report their changes.
        elif changes:
            after_pass(" + ".join(dict.fromkeys(remark.pass_name for remark in changes)))
        # A change may give the earlier passes new work.
        restart = bool(changes) and at > 0 and turns < _MOST_TURNS
        at, turns = (0, turns + 1) if restart else (at + 1, turns)
    # Several passes hold the same pattern.
    refusals = {
        (each.pattern, each.message, each.location): each for remarks in declined.values() for each in remarks
    }
    return [*fired, *refusals.values()]
