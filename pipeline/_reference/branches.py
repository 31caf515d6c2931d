"""Entry points with a function for each branch on a size. A call runs the one whose condition holds."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from torch_mlir import ir

from pipeline._reference.arrays import ArrayType
from pipeline_ir import ranges, sizes
from pipeline_ir.attributes import BRANCH, SPECIALIZES
from pipeline_ir.dtypes import Array
from pipeline_ir.signature import entry_points
from pipeline_ir.sizes import Dim
from pipeline_ir.traversal import arguments_of, symbol_name


class Branches:
    def __init__(self, module: ir.Module) -> None:
        functions: Mapping[str, ir.Operation] = {
            symbol_name(function): function for function in entry_points(module)
        }
        self._bodies: dict[str, list[tuple[str, Dim, list[ArrayType]]]] = defaultdict(list)
        for name, function in functions.items():
            entry = SPECIALIZES.get(function) or name
            if branch := BRANCH.get(function, ranges.symbols_in(functions[entry])):
                self._bodies[entry].append(
                    (
                        name,
                        branch.selector,
                        [ArrayType.of(argument.type) for argument in arguments_of(function)],
                    )
                )

    def taken(self, entry: str, arguments: Sequence[Array]) -> tuple[str, Sequence[Array]]:
        """The function that serves a call, and the arguments cut to its types. The sizes come last."""
        for name, turn, types in self._bodies.get(entry, ()):
            if sizes.evaluate(turn, tuple(arguments[-1].tolist())):
                pairs = zip(arguments, types, strict=True)
                return name, [
                    array.reshape(-1)[: math.prod(type_.shape)].reshape(type_.shape) for array, type_ in pairs
                ]
        return entry, arguments
