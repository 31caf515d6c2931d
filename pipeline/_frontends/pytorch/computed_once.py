"""Skips the work for state that a call keeps as it is, such as cross-attention keys after the first call.

    keys = select(has_run, keys, linear(x))    becomes    repeat 1 - has_run times: keys = linear(x)

A loop carries the state in place, where a branch would copy it. Each flag costs the host one wait.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.functions import remove_unused_ops
from pipeline._tensor_ops.arithmetic import cast, compare
from pipeline._tensor_ops.control import repeat
from pipeline._tensor_ops.measured import measure
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir import signature
from pipeline_ir.attributes import MEASURES, STATE
from pipeline_ir.control import CONTROL_OPS
from pipeline_ir.editing import clone_ops, move_to_front
from pipeline_ir.measured import read_from_ops
from pipeline_ir.traversal import arguments_of, dependencies, producer, returned_values, top_level_ops

# Anything less is quicker than the wait.
_WORTH_SKIPPING = ("linalg.matmul", "linalg.batch_matmul", "linalg.conv")


def skip_kept_state(module: ir.Module, function: ir.Operation) -> None:
    for flag, selects in _selects_by_flag(function).items():
        work = _ops_behind(function, [select.operands[2] for select in selects])
        # The flag must be known before any of the work, so it may only be a view of an argument.
        test = _ops_behind(function, [flag])
        if (
            any(op.name.startswith(_WORTH_SKIPPING) for op in work)
            and all(op.name.startswith("tensor.") for op in test)
            and not any(op.name in CONTROL_OPS or MEASURES.is_on(op) for op in work)
        ):
            _replace_with_loop(function, flag, selects, test, work)
            read_from_ops(function)
            remove_unused_ops(module)


def _selects_by_flag(function: ir.Operation) -> dict[ir.Value, list[ir.Operation]]:
    """The ops that give a piece of state its own value if one flag is set."""
    state = dict(
        zip(map(STATE.get, signature.argument_attributes(function)), arguments_of(function), strict=True)
    )
    selects = defaultdict(list)
    for value, port in zip(returned_values(function), signature.result_attributes(function), strict=True):
        op = producer(value, "linalg.generic")
        if STATE.is_on(port) and op and _is_select(op) and op.operands[1] == state[STATE.of(port)]:
            selects[op.operands[0]].append(op)
    return selects


def _is_select(op: ir.Operation) -> bool:
    """Of one of two whole tensors."""
    (_, *maps), body = op.attributes["indexing_maps"], top_level_ops(op)
    return (
        [(inner.name, list(inner.operands)) for inner in body] == [("arith.select", arguments_of(op)[:3])]
        and op.operands[0].type.rank == 0
        and len(maps) == 3
        and maps[0] == maps[1] == maps[2]
    )


def _ops_behind(function: ir.Operation, values: Sequence[ir.Value]) -> list[ir.Operation]:
    """Those that the values depend on, in order."""
    needed, found = set(values), []
    for op in reversed(top_level_ops(function)):
        if not needed.isdisjoint(op.results):
            needed.update(dependencies(op))
            found.append(op)
    return found[::-1]


def _replace_with_loop(
    function: ir.Operation,
    flag: ir.Value,
    selects: Sequence[ir.Operation],
    test: Sequence[ir.Operation],
    work: Sequence[ir.Operation],
) -> None:
    """The loop gets a copy of the work. What nothing else needs of the original is then unused."""
    ahead = list(dict.fromkeys([*(op for op in work if op.name == "arith.constant"), *test]))
    move_to_front(ahead)

    def step(_: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        values = {select.operands[1]: x.value for select, x in zip(selects, carried, strict=True)}
        clone_ops([op for op in work if op not in ahead], values)
        return [Tensor.of(values.get(select.operands[2], select.operands[2])) for select in selects], []

    with ir.InsertionPoint(top_level_ops(function)[len(ahead)]), selects[0].location:
        count = measure(cast(compare("eq", Tensor.of(flag), False), np.int32), "is_first_call", 0, 1)
        results, _ = repeat(count, [Tensor.of(select.operands[1]) for select in selects], step, "first_call")
    for select, result in zip(selects, results, strict=True):
        select.result.replace_all_uses_with(result.value)
