"""Names all the nodes that cannot compile, at once."""

import operator
from collections.abc import Container, Iterator
from contextlib import contextmanager

import torch
from torch.fx import Graph, Node

from pipeline._frontends.aten import LOWERINGS, POINTWISE
from pipeline._frontends.pytorch.checked import Pair, checked_pairs, pairs_of
from pipeline._frontends.pytorch.graph_lowering import GraphLowering
from pipeline._frontends.pytorch.keep import kept_tag
from pipeline._frontends.pytorch.locations import called_op, describe_node
from pipeline._frontends.pytorch.nodes import REFUSAL, is_tensor, op_name, value_of
from pipeline._frontends.pytorch.numbers import NUMBER_OPS, is_size
from pipeline._frontends.pytorch.opaque_nodes import is_left_to_plugins
from pipeline._frontends.pytorch.regions import ARGUMENT, CONTROL_OPS, REGION, nodes_in, owner_of
from pipeline._tensor_ops.kept import marked
from pipeline_errors import CompileError, ModelError, PipelineError
from pipeline_ir.progress import counted

_UNKNOWN = "is not supported"


class Refusals:
    """Collects errors, so that one compilation reports them all."""

    def __init__(self) -> None:
        self._errors: list[PipelineError] = []

    def add(self, error: PipelineError) -> None:
        self._errors.append(error)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except PipelineError as error:
            self.add(error)

    def raise_all(self) -> None:
        kinds = {type(error) for error in self._errors}
        lines = dict.fromkeys(line for error in self._errors for line in str(error).splitlines())
        if lines:
            kind = kinds.pop() if len(kinds) == 1 else CompileError
            raise kind("\n".join(lines)) from self._errors[0].__cause__


class _LostError(Exception):
    """A node is refused already, or needs one that is."""


def lower_or_refuse(lowering: GraphLowering, graph: Graph, refusals: Refusals) -> None:
    """Zeros stand in for the result of a refused op, so that the ops after it are tried too."""
    (problems, opaque), reported, lost = _triage(graph), set(), set[Node]()

    def lower_region(marker: Node) -> None:
        for node in nodes_in(marker):
            attempt(node)
        if not lost.isdisjoint(owner_of(marker).all_input_nodes):
            raise _LostError

    def attempt(node: Node) -> None:
        try:
            if node in problems or not lost.isdisjoint(node.all_input_nodes):
                raise _LostError
            if node in opaque:
                return lowering.leave_opaque(node)
            with marked(*kept_tag(node)):
                is_control = node.target in CONTROL_OPS
                return lowering.lower_control(node, lower_region) if is_control else lowering.lower(node)
        except _LostError:
            pass
        except (CompileError, ModelError) as error:
            if (cause := (called_op(node), str(error))) not in reported:
                reported.add(cause)
                refusals.add(type(error)(f"{describe_node(node)}: {error}"))
        if not lowering.stand_in_for(node):
            lost.add(node)

    for node in counted(list(nodes_in(graph)), "lowering ops"):
        attempt(node)


def refuse_what_has_no_lowering(graph: Graph) -> None:
    firsts: dict[tuple[object, str], Node] = {}
    for node, problem in _triage(graph)[0].items():
        firsts.setdefault((called_op(node), problem), node)
    if firsts:
        raise CompileError("\n".join(f"{describe_node(node)} {why}" for (_, why), node in firsts.items()))


def _triage(graph: Graph) -> tuple[dict[Node, str], set[Node]]:
    """The nodes that are refused, each with its cause, and those that stay opaque."""
    problems = find_problems(graph, checked_pairs())
    opaque = {
        node
        for node in graph.nodes
        if is_left_to_plugins(node, is_known=problems.get(node) != _UNKNOWN, is_refused=node in problems)
    }
    return {node: problem for node, problem in problems.items() if node not in opaque}, opaque


def find_problems(graph: Graph, checked: Container[Pair]) -> dict[Node, str]:
    calls = [node for node in graph.nodes if node.op == "call_function"]
    return {node: problem for node in calls if (problem := _problem(node, checked))}


def _problem(node: Node, checked: Container[Pair]) -> str | None:
    if REFUSAL in node.meta:
        return str(node.meta[REFUSAL])
    if node.kwargs.get("generator"):
        return "is not supported with a torch.Generator. Leave that out, and call model.seed(n)"
    if node.target in (REGION, ARGUMENT, *CONTROL_OPS):
        return None
    if node.target is operator.getitem or node.target in NUMBER_OPS or is_size(node):
        return None
    if is_tensor(node) and value_of(node).layout != torch.strided:
        return "is not supported: it makes a sparse tensor"
    if op_name(node) not in LOWERINGS:
        return _UNKNOWN
    has_fraction = any(isinstance(number, torch.SymFloat) for number in value_of(node.all_input_nodes))
    if has_fraction and op_name(node) not in (*POINTWISE, "full"):
        return "is not supported with a float that is read from a tensor"
    unchecked = [dtype for op, dtype in pairs_of(node) if (op, dtype) not in checked]
    return f"is not supported for {unchecked[0]}" if unchecked else None
