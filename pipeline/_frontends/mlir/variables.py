"""The loads and stores of a variable as plain values, which loops and branches carry."""

from collections.abc import Callable
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir import signature
from pipeline_ir.build import attributes_of
from pipeline_ir.control import CONTROL_OPS, blocks_of, graph_ops
from pipeline_ir.editing import before, replace_op
from pipeline_ir.traversal import body_of, terminator


@dataclass(frozen=True)
class Variable:
    # Whether an op loads or stores it, and the name of the op that stores its first operand.
    is_access: Callable[[ir.Operation], bool]
    store: str

    def thread(self, function: ir.Operation, first: ir.Value, mark: dict[str, ir.Attribute]) -> None:
        """If the variable changes, its last value becomes a result with the attributes `mark`."""
        results = signature.result_attributes(function)
        if (last := self._after(body_of(function), first)) != first:
            _yield_too(body_of(function), last)
            results.append(mark)
        signature.update_type(function)
        signature.set_result_attributes(function, results)

    def _after(self, block: ir.Block, current: ir.Value) -> ir.Value:
        for op in [view.operation for view in block.operations]:
            if op.name in CONTROL_OPS and any(map(self._is_store, graph_ops(op))):
                current = self._carried(op, current)
            elif op.name in CONTROL_OPS:
                for inner in blocks_of(op):
                    self._after(inner, current)
            elif self._is_store(op):
                current = op.operands[0]
                op.erase()
            elif self.is_access(op):
                replace_op(op, current)
        return current

    def _is_store(self, op: ir.Operation) -> bool:
        return op.name == self.store and self.is_access(op)

    def _carried(self, op: ir.Operation, current: ir.Value) -> ir.Value:
        """Rebuilds a loop or a branch with one more result."""
        is_loop = op.name != "scf.if"
        types, operands = [*op.results.types, current.type], [*op.operands, *[current] * is_loop]
        with before(op):
            new = ir.Operation.create(op.name, types, operands, attributes_of(op), regions=len(op.regions))
            for old, region in zip(op.regions, new.regions, strict=True):
                if len(old.blocks):
                    old.blocks[0].append_to(region)
                else:
                    ir.Operation.create("scf.yield", ip=ir.InsertionPoint(region.blocks.append()))
        for block in blocks_of(new):
            start = block.add_argument(current.type, op.location) if is_loop else current
            _yield_too(block, self._after(block, start))
        *others, last = new.results
        replace_op(op, *others)
        return last


def _yield_too(block: ir.Block, value: ir.Value) -> None:
    with before(end := terminator(block)):
        ir.Operation.create(end.name, operands=[*end.operands, value])
    end.erase()
