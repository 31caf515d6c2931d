"""The region of a reduction, a sort or a scatter: a function on tensors of rank 0."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline._frontends.mlir.stablehlo.moves import constant_of
from pipeline._frontends.mlir.stablehlo.node import Node, enum, is_complex, name_of
from pipeline._frontends.mlir.stablehlo.scalars import element_function
from pipeline._tensor_ops.complex_numbers import ComplexScalar, Element, Value, next_element, parts_of
from pipeline._tensor_ops.scalar import Scalar, is_unsigned
from pipeline_ir.traversal import producer, terminator
from pipeline_ir.values import shape_of

_UNCHANGING = ("broadcast_in_dim", "reshape", "optimization_barrier")
# As `Scalar.binary` calls them.
_COMBINERS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min", "and": "and", "or": "or"}


def is_scalar_op(op: ir.Operation) -> bool:
    """Whether it may stand in a region."""
    is_known = name_of(op) in (*_UNCHANGING, "constant", "return") or element_function(op) is not None
    return is_known and not any(shape_of(value) for value in (*op.operands, *op.results))


@dataclass(frozen=True)
class Region:
    node: Node
    number: int = 0

    @property
    def block(self) -> ir.Block:
        return self.node.op.regions[self.number].blocks[0]

    def __call__(self, *scalars: Scalar, wanted: Sequence[ir.Value] = ()) -> list[Scalar]:
        """Builds it at the insertion point. A complex number comes, and goes, as its two parts.

        It gives the `wanted` values, by default those that the region returns.
        """
        remaining = iter(scalars)
        values = {x: next_element(remaining, is_complex(x.type.element_type)) for x in self.block.arguments}

        def element(value: ir.Value) -> Element:
            return values[value] if value in values else _only_element(self.node.read(value))

        *ops, end = (view.operation for view in self.block.operations)
        for op in ops:
            operands = list(map(element, op.operands))
            if name_of(op) == "constant":
                values[op.result] = _only_element(constant_of(op))
            elif compute := element_function(op):
                values[op.result] = compute(*operands)
            else:
                values.update(zip(op.results, operands, strict=True))
        returned = map(element, wanted or end.operands)
        return [
            part for x in returned for part in ((x.real, x.imag) if isinstance(x, ComplexScalar) else (x,))
        ]

    def formulas(self) -> list[str]:
        """Its results, as in `select(GT(0,1),0,1)`, where a number is an argument, to a depth of four."""

        def formula(value: ir.Value, depth: int) -> str:
            if (op := producer(value)) is None or op.block != self.block or not depth:
                return str(value.arg_number) if op is None and value.owner == self.block else "?"
            name = enum(op, "comparison_direction") or name_of(op)
            name += "!" * (enum(op, "compare_type") == "TOTALORDER")
            return f"{name}({','.join(formula(operand, depth - 1) for operand in op.operands)})"

        return [formula(value, 4) for value in terminator(self.block).operands]

    def combiner(self) -> str | None:
        """If all that it does is one of `Scalar.binary`'s ops."""
        spellings = {f"{name}({order})": op for name, op in _COMBINERS.items() for order in ("0,1", "1,0")}
        name = spellings.get(" ".join(self.formulas())) if len(self.node.dtypes) == 1 else None
        return {"add": "or", "mul": "and"}.get(name, name) if name and self.node.dtype == bool else name


def _only_element(x: Value) -> Element:
    parts = [
        part.unchecked_at() if part.known is None else Scalar(part.element(), is_unsigned(part.dtype))
        for part in parts_of([x])
    ]
    return next_element(iter(parts), len(parts) == 2)
