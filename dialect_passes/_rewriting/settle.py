"""Runs several passes until none has anything left to do."""

from collections.abc import Callable, Sequence

from torch_mlir import ir

from dialect_passes._rewriting.driver import apply_rules
from dialect_passes._rewriting.passes import Pass
from dialect_passes._rewriting.pattern import Remark
from pipeline_ir.progress import report

# After this many restarts, the passes share one greedy driver. Real models need far fewer, but a graph in
# which two passes must alternate op by op would otherwise cost a sweep for each op.
_MOST_RESTARTS = 12


def settle(
    root: ir.Operation, passes: Sequence[Pass], after_pass: Callable[[str], object] = lambda name: None
) -> list[Remark]:
    """A pass runs only while those before it have nothing to do.

    Returns the rewrites that fired, in order, then those that decline the final IR.
    """
    fired: list[Remark] = []
    declined: dict[int, list[Remark]] = {}
    at = restarts = 0
    while at < len(passes):
        report(passes[at].name)
        if restarts < _MOST_RESTARTS or not passes[at].patterns:
            with root.context, root.location:
                remarks = passes[at].run(root) or []
        else:
            rules = [(pass_.name, pattern) for pass_ in passes[: at + 1] for pattern in pass_.patterns]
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
        restart = bool(changes) and at > 0 and restarts < _MOST_RESTARTS
        at, restarts = (0, restarts + 1) if restart else (at + 1, restarts)
    # Several passes hold the same pattern.
    refusals = {
        (remark.pattern, remark.message, remark.location): remark
        for remarks in declined.values()
        for remark in remarks
    }
    return [*fired, *refusals.values()]
