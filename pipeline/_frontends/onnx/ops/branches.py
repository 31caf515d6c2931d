"""`If`. A branch that does not fit the shapes is an error only in a call that takes it."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile

import numpy as np

from pipeline._frontends.common.problems import MalformedError
from pipeline._frontends.onnx.graphs import output_names
from pipeline._frontends.onnx.node import Lowering, Node, Value
from pipeline._frontends.onnx.sequences import Part, Stacked, as_rows
from pipeline._tensor_ops.arithmetic import cast, compare
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.control import branch
from pipeline._tensor_ops.drafts import as_a_trial, is_outer, symbols_so_far, tentatively, unmeasured_after
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_errors import CompileError, ModelError

# Builds the branch for that value of the condition.
Run = Callable[[bool], list[Value]]


class _MisfitError(Exception):
    def __init__(self, side: bool, cause: str) -> None:
        self.side, self.cause = side, cause


class _NotAllTensorsError(Exception):
    pass


def _if(node: Node) -> tuple[Value, ...]:
    def run(side: bool) -> list[Value]:
        graph = node.require("then_branch" if side else "else_branch")
        if graph.input:
            raise MalformedError("a branch cannot take inputs")
        return node.run_subgraph(graph, {}, output_names(graph))

    def run_if_it_fits(side: bool) -> list[Value]:
        try:
            return run(side)
        except MalformedError:
            raise
        except ModelError as error:
            raise _MisfitError(side, str(error)) from None

    if node[0].array is not None or node[0].size != 1:
        return tuple(run(bool(node.number(0))))
    try:
        with unmeasured_after(_MisfitError):
            return tuple(_either(node[0], run_if_it_fits, node.name))
    except _MisfitError as misfit:
        require(compare("ne", cast(node[0], np.bool_), misfit.side), misfit.cause)
        other = not misfit.side
    # Every call that gets this far takes the other side.
    with tentatively():
        results = run(other)
    return tuple(results)


def _either(holds: Tensor, run: Run, name: str) -> Sequence[Value]:
    def tensors(side: bool) -> list[Tensor]:
        values = run(side)
        if len(found := [value for value in values if isinstance(value, Tensor)]) < len(values):
            raise _NotAllTensorsError
        return found

    try:
        with unmeasured_after(_NotAllTensorsError):
            return branch(holds, partial(tensors, True), partial(tensors, False), name)
    except _NotAllTensorsError:
        pass
    outer = len(symbols_so_far())
    with as_a_trial():
        endings = [_Ending(*pair, outer) for pair in zip(run(True), run(False), strict=False)]

    def as_tensors(side: bool) -> list[Tensor]:
        return [ending.as_tensor(value) for ending, value in zip(endings, run(side), strict=False)]

    results = branch(holds, partial(as_tensors, True), partial(as_tensors, False), name)
    return [ending.restored(result) for ending, result in zip(endings, results, strict=True)]


class _Ending:
    """What follows the parts that two sequences both start with, as the rows of a tensor."""

    def __init__(self, first: Value, second: Value, outer_symbols: int) -> None:
        self._start: list[Part] | None = None
        self._no_rows = full([0], 0, np.int32)
        if isinstance(first, list) and isinstance(second, list):
            self._start = [
                x for x, _ in takewhile(lambda pair: pair[0] is pair[1], zip(first, second, strict=False))
            ]
            if rest := first[len(self._start) :] or second[len(self._start) :]:
                rows = as_rows(rest)
                shape = [size if is_outer(outer_symbols, size) else 0 for size in rows.shape]
                self._no_rows = full([0, *shape[1:]], 0, rows.dtype)
        elif not (isinstance(first, Tensor) and isinstance(second, Tensor)):
            raise CompileError(
                "on a condition that is not known, both branches must give a tensor, or a sequence"
            )

    def as_tensor(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        rest = (value or [])[len(self._start or []) :]
        return as_rows(rest) if rest else self._no_rows

    def restored(self, x: Tensor) -> Value:
        return x if self._start is None else [*self._start, *([] if x.shape[0] == 0 else [Stacked(x)])]


LOWERINGS: dict[str, Lowering] = {"If": _if}
