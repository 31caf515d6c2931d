"""Runs patterns on MLIR's greedy driver, with its folding off: upstream folds dcast(qcast(x)) to x."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch_mlir.rewrite as rewrite
from torch_mlir import ir

from dialect_passes._rewriting.checks import (
    call_pattern,
    check_lowering,
    check_not_erased,
    checked_replacement,
)
from dialect_passes._rewriting.pattern import Declined, Pattern, Remark, Replacement
from pipeline_errors import CompileError, UsageError
from pipeline_ir.attributes import KEPT, PADDED
from pipeline_ir.build import create
from pipeline_ir.control import graph_ops
from pipeline_ir.editing import before
from pipeline_ir.locations import describe_location
from pipeline_ir.opaque import is_dialect, is_opaque, known_op_like
from pipeline_ir.sizes.dynamic import build_size, size_before
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import (
    asks_size,
    body_of,
    dependencies,
    has_one_user,
    is_used,
    producer,
    terminator,
    users,
)

# A pattern, and the name of the pass that it reports under.
Rule = tuple[str, Pattern[Any]]

# Patterns that undo each other are stopped after this many rewrites for each op.
_REWRITES_PER_OP = 200


def apply_rules(root: ir.Operation, rules: Sequence[Rule]) -> list[Remark]:
    """Applies the rules, the earliest first, until none fires. Only the final IR's refusals are reported."""
    remarks: list[Remark] = []
    with root.context:
        _check_roots(rules)
        for function in _functions(root):
            remarks += _Run(function, rules).finish()
    return remarks


def _check_roots(rules: Sequence[Rule]) -> None:
    """A misspelt root would never match, and nothing would say why."""
    for pass_name, pattern in rules:
        for root in pattern.roots or ("",):
            if not _is_known(root):
                raise UsageError(
                    f"the pattern {pattern.name} of {pass_name} has the root {root!r}, which is no known op"
                )


def _is_known(name: str) -> bool:
    """An opaque op may have any name that is not a slip from a known op's."""
    dialect, dot, _ = name.partition(".")
    if is_dialect(dialect):
        return bool(ir.Context.current.is_registered_operation(name))
    return bool(dot) and known_op_like(name) is None


def _functions(root: ir.Operation) -> list[ir.Operation]:
    if root.name != "builtin.module":
        has_body = "function_type" in root.attributes and len(root.regions[0].blocks) > 0
        return [root] if has_body and not KEPT.is_on(root) else []
    return [function for op in body_of(root).operations for function in _functions(op.operation)]


@dataclass
class _Run:
    function: ir.Operation
    rules: Sequence[Rule]
    fired: list[Remark] = field(default_factory=list)
    # Since the last rewrite. The driver ends with a sweep in which nothing fires.
    declined: dict[tuple[ir.Operation, int], tuple[Declined, ir.Location]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.roots = frozenset(root for _, pattern in self.rules for root in pattern.roots)
        self.limit = _REWRITES_PER_OP * len(graph_ops(self.function))
        self.scratch = ir.Module.create(self.function.location)

    def finish(self) -> list[Remark]:
        patterns = rewrite.RewritePatternSet()
        for index, (_, pattern) in enumerate(self.rules):
            for root in pattern.roots:
                patterns.add(root, partial(self._try, index), len(self.rules) - index)
        config = rewrite.GreedyRewriteConfig()
        config.enable_folding = config.enable_constant_cse = False
        config.region_simplification_level = rewrite.GreedySimplifyRegionLevel.DISABLED
        # Bottom-up, removing a chain of copies would move all its users once for each copy.
        config.use_top_down_traversal = True
        config.max_iterations = -1
        rewrite.apply_patterns_and_fold_greedily(self.function, patterns.freeze(), config)

        if len(self.fired) >= self.limit:
            last = self.fired[-1]
            raise CompileError(
                f"{last.location}: {last.pass_name} does not settle: {last.pattern} keeps firing"
            )
        refusals = [
            self._remark(index, False, declined.reason, location)
            for (_, index), (declined, location) in self.declined.items()
        ]
        return self.fired + refusals

    def _try(self, index: int, view: ir.OpView, rewriter: Any) -> bool:
        """The driver's callback, which returns False for success."""
        op, pattern = view.operation, self.rules[index][1]
        may_fire = len(self.fired) < self.limit and not PADDED.is_on(op)
        match = call_pattern(pattern.name, pattern.match, op) if may_fire else None
        if isinstance(match, Declined):
            self.declined[op, index] = (match, op.location)
        if match is None or match is False or match is np.False_ or isinstance(match, Declined):
            return True
        self.declined.clear()
        self.fired.append(self._remark(index, True, pattern.summary.format(match), op.location))
        replacement = self._build(pattern, op, match)
        built = [new_view.operation for new_view in self.scratch.body.operations]
        for new_op in built:
            new_op.move_before(op)
        if is_opaque(op):
            check_lowering(built, op, pattern.name)
        self._commit(op, replacement, built, rewriter)
        return False

    def _build(self, pattern: Pattern[Any], op: ir.Operation, match: Any) -> Replacement:
        block = op.block
        try:
            with ir.InsertionPoint(self.scratch.body), op.location:
                values = call_pattern(pattern.name, pattern.rewrite, op, match)
                return checked_replacement(values, op, pattern.name)
        except Exception:
            # Two modules that use each other's values cannot be freed in any order.
            for view in list(self.scratch.body.operations):
                view.operation.move_before(terminator(block))
            check_not_erased(op, self.fired[-1])
            raise

    def _commit(self, op: ir.Operation, new: Replacement, built: list[ir.Operation], rewriter: Any) -> None:
        values = new.values() if isinstance(new, Mapping) else new
        producers = [producer(value) for value in values if value is not None and not is_used(value)]
        self._revisit([op, *built, *producers], rewriter)
        eraser = _Eraser(rewriter)
        if isinstance(new, Mapping):
            for old, value in new.items():
                if value is not None:
                    eraser.remove(old, [value])
                elif eraser.frees(old):
                    eraser.remove(old, None)
        else:
            eraser.remove(op, list(new))
        # Many patterns wait for a value to have one user.
        single_use = [
            survivor.result
            for survivor in eraser.sweep()
            if len(survivor.results) == 1 and has_one_user(survivor.result)
        ]
        self._revisit([users(value)[0] for value in single_use], rewriter)

    def _revisit(self, ops: Sequence[ir.Operation | None], rewriter: Any) -> None:
        """Puts ops on the driver's worklist. Otherwise each step along a chain would cost a whole sweep.

        The driver is not notified of ops built in Python, but it does revisit the users of an op that it
        replaces. So each op gets a placeholder operand, which is replaced at once.
        """
        for op in dict.fromkeys(ops):
            if op is not None and op.name in self.roots and len(op.operands):
                operand = op.operands[0]
                with before(op):
                    op.operands[0] = stand_in = create("builtin.unrealized_conversion_cast", operand.type)
                rewriter.replace_op(stand_in.owner, [operand])

    def _remark(self, index: int, fired: bool, message: str, location: ir.Location) -> Remark:
        pass_name, pattern = self.rules[index]
        return Remark(pass_name, pattern.name, fired, message, describe_location(location))


@dataclass
class _Eraser:
    """Erases dead ops right after a rewrite. The driver would keep them, as users, until its next sweep."""

    rewriter: Any
    # Ops by their first results. An op's own hash changes with its operands.
    suspects: dict[ir.Value, ir.Operation] = field(default_factory=dict)
    survivors: dict[ir.Value, ir.Operation] = field(default_factory=dict)

    def remove(self, op: ir.Operation, values: list[ir.Value] | None) -> None:
        self.suspects.update(
            (source.results[0], source) for source in filter(None, map(producer, dependencies(op)))
        )
        for result in op.results:
            self.suspects.pop(result, None)
            self.survivors.pop(result, None)
        if values is None:
            self.rewriter.erase_op(op)
        else:
            self.rewriter.replace_op(op, values)

    def frees(self, op: ir.Operation, *, only_pure: bool = False) -> bool:
        """Whether the op can be erased. Users that only ask for its sizes are rewritten not to need it."""
        queries = []
        for use in chain.from_iterable(result.uses for result in op.results):
            if not asks_size(user := use.owner.operation):
                return False
            queries.append(user)
        sizes = [size for query in queries if (size := size_before(op, query)) is not None]
        if len(sizes) < len(queries) or (only_pure and not _is_pure(op)):
            return False
        for query, size in zip(queries, sizes, strict=True):
            with before(op):
                self.remove(query, [build_size(size)])
        return True

    def sweep(self) -> list[ir.Operation]:
        """Erases the dead ops, and returns those that lost a user but are still needed."""
        while self.suspects:
            key, op = self.suspects.popitem()
            if not self.frees(op, only_pure=True):
                self.survivors[key] = op
            else:
                self.remove(op, None)
        return list(self.survivors.values())


def _is_pure(op: ir.Operation) -> bool:
    structured = Structured.of(op)
    return structured.is_pure if structured else op.name.startswith(("arith.", "quant.", "tensor."))
