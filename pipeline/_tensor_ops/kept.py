"""`--keep`: an op stays whole, as a call of a private function that holds its linalg.

Which of an op's results are used is known only when the model is built. So the op is built in place, between
two markers, and `outline_kept_ops` moves it out afterwards.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from torch_mlir import ir

from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import UsageError
from pipeline_ir import build, signature
from pipeline_ir.attributes import KEPT
from pipeline_ir.control import graph_blocks
from pipeline_ir.editing import before, clone_ops
from pipeline_ir.traversal import dependencies, producer, users

KEEPABLE = ("embedding_bag_byte_unpack", "embedding_bag_4bit_unpack", "layer_norm", "softmax")

_START, _END = "pending.keep", "pending.end_keep"
_KEPT: ContextVar[Sequence[str]] = ContextVar("kept", default=())
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def check_keep(names: Sequence[str]) -> tuple[str, ...]:
    names = (names,) if isinstance(names, str) else tuple(names)
    for name in names:
        if name not in KEEPABLE:
            raise UsageError(f"cannot keep '{name}'. The ops that can be kept are {', '.join(KEEPABLE)}")
    return names


@contextmanager
def keeping(names: Sequence[str]) -> Iterator[None]:
    """Inside, the `keepable` ops of these names mark what they build."""
    token = _KEPT.set(names)
    try:
        yield
    finally:
        _KEPT.reset(token)


def keepable(name: str) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    def decorate(op: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(op)
        def marked(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
            if name not in _KEPT.get():
                return op(*arguments, **options)
            # A constant enters the IR at its first use, which must come before the marker.
            _ = [operand.padded for operand in arguments if isinstance(operand, Tensor)]
            ir.Operation.create(_START, attributes={"name": ir.StringAttr.get(name)})
            try:
                return op(*arguments, **options)
            finally:
                ir.Operation.create(_END)

        return marked

    return decorate


def outline_kept_ops(module: ir.Module) -> None:
    """Once the ops that nothing uses are gone."""
    for block in [block for function in signature.entry_points(module) for block in graph_blocks(function)]:
        ops, start = [view.operation for view in block.operations], 0
        for position, op in enumerate(ops):
            if op.name == _START:
                start = position
            elif op.name == _END:
                # Scalars are constants and sizes. They stay outside, where later ops may share them.
                inside = [x for x in ops[start + 1 : position] if isinstance(x.result.type, ir.ShapedType)]
                if inside:
                    outline(inside, ops[start].attributes["name"].value, module)
                ops[start].erase()
                op.erase()


def outline(ops: Sequence[ir.Operation], name: str, module: ir.Module) -> None:
    """Replaces ops of one block by a call. Constant numbers and lists are copied, and the rest are passed."""
    defined = [result for op in ops for result in op.results]
    results = [
        value for value in defined if any(_outermost(user, ops[0].block) not in ops for user in users(value))
    ]
    inputs = dict.fromkeys(value for op in ops for value in dependencies(op) if value not in defined)
    passed = [value for value in inputs if not _constant_ops(value)]

    def body(*arguments: ir.Value) -> list[ir.Value]:
        values = dict(zip(passed, arguments, strict=True))
        clone_ops([*(op for value in inputs for op in _constant_ops(value)), *ops], values)
        return [values[result] for result in results]

    # The table gives the function a name that no other has.
    symbols = ir.SymbolTable(module.operation)
    with before(ops[-1]):
        with ir.InsertionPoint(module.body):
            function = build.define_function(name, [value.type for value in passed], body)
        KEPT.set(function, name)
        symbols.insert(function)
        for old, new in zip(results, build.call(function, passed), strict=True):
            old.replace_all_uses_with(new)
    for op in reversed(ops):
        op.erase()


def _outermost(op: ir.Operation, block: ir.Block) -> ir.Operation:
    return op if op.block == block or op.parent.name == "func.func" else _outermost(op.parent, block)


def _constant_ops(value: ir.Value) -> list[ir.Operation]:
    """The ops that make a constant number, or a list of those. No ops for a tensor or any other value."""
    op = producer(value)
    if op is None or "tensor" in str(value.type):
        return []
    parts = [_constant_ops(operand) for operand in op.operands]
    return [*(x for part in parts for x in part), op] if all(parts) else []
