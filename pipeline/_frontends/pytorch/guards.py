"""The guards of a program with symbolic sizes: all that tracing has assumed of them."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.fx import Graph
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import Max, Mod

from pipeline._frontends.pytorch.nodes import Table, aten, value_of
from pipeline._frontends.pytorch.symbols import GUARDS, expression, follows_from_inputs


class Guards:
    """Watches a program through its decomposition, which may assume more."""

    def __init__(self, program: ExportedProgram) -> None:
        inputs = [value_of(node) for node in program.graph.find_nodes(op="placeholder")]
        is_symbolic = any(isinstance(x, torch.SymInt) for each in inputs for x in getattr(each, "shape", ()))
        self._environment = detect_fake_mode(inputs).shape_env if is_symbolic else None
        self._origins: dict[Any, str] = {}
        for node in program.graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
            if is_symbolic and follows_from_inputs(condition := value_of(node.args[0])):
                self._origins[expression(condition)] = ""

    def watching(self, table: Table) -> Table:
        if self._environment is None:
            return dict(table)
        return {op: partial(self._run, op, body) for op, body in table.items()}

    def record(self, program: ExportedProgram) -> None:
        guards = {}
        if self._environment:
            known = (x.expr for x in self._environment.guards if not _is_about_strides(x))
            found = dict.fromkeys((x for x in known if all(y.name[0] == "s" for y in x.free_symbols)), "")
            # Of two symbols that turned out to be equal, the graph has only one.
            guards = {self._environment.replace(x): op for x, op in (found | self._origins).items()}
            sizes = _derived_sizes(program.graph)
            guards = {_allowing_one(x, sizes): op for x, op in guards.items()}
        program.graph.output_node().meta[GUARDS] = guards

    def _run(self, op: Any, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        assert self._environment is not None
        guards = self._environment.guards
        earlier = len(guards)
        result = body(*args, **kwargs)
        self._origins |= {
            x.expr: str(op.overloadpacket) for x in guards[earlier:] if not _is_about_strides(x)
        }
        return result


def _is_about_strides(guard: Any) -> bool:
    """PyTorch asks how strides are ordered or overlap, and which axes a view keeps. None changes a number."""
    place = str(guard.sloc.framework_loc)
    is_of_layout = (
        re.search("contiguous|channels_last|meta_copy_|_prims_common.* in __lt__", place) is not None
    )
    return is_of_layout or ("_reshape_view_helper" in place and isinstance(guard.expr, sympy.Ne))


def _derived_sizes(graph: Graph) -> set[Any]:
    tensors = (x for node in graph.nodes for x in tree_leaves(node.meta.get("val")) if torch.is_tensor(x))
    return {
        sympy.expand(expression(size))
        for tensor in tensors
        for size in tensor.shape
        if isinstance(size, torch.SymInt)
    }


def _allowing_one(guard: Any, sizes: set[Any]) -> Any:
    """Export takes an input's size of 1 for one like any other. So does this for sizes such as `n - 1`."""
    if not guard.is_Relational or guard.rel_op == "==":
        return guard
    guard = guard.reversed if guard.rel_op[0] == "<" else guard
    # A stride is a product of Max(1, size).
    strides = {Max(1, x): x for x in (each.args[-1] for each in guard.atoms(Max)) if sympy.expand(x) in sizes}
    excess = sympy.expand((guard.lhs - guard.rhs).xreplace(strides))
    if guard.rel_op == "!=":
        divides_one = isinstance(excess, Mod) and excess.args[0] == 1
        return sympy.true if {excess + 1, 1 - excess} & sizes or divides_one else guard
    size = excess + (1 if guard.rel_op == ">" else 2)
    factors = sympy.factor(size).as_powers_dict()
    is_size = size in sizes or all(sympy.expand(each) in sizes for each in factors)
    return sympy.Ge(size, 1) if is_size and not size.is_Symbol else guard
