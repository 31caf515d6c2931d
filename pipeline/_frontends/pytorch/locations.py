"""Where in the model's source an FX node came from."""

import json
import re
from collections.abc import Iterable
from itertools import islice, takewhile
from pathlib import Path
from types import FrameType

import torch
from torch.fx import Node
from torch_mlir import ir

from pipeline._frontends.pytorch.nodes import ORIGINAL, OWN_OPS, op_name
from pipeline_ir.locations import describe_location

_COMPILER = str(Path(__file__).parent)
# As a prefix, torch's folder covers torchao's too. Generated code is in files such as <eval_with_key>.
_LIBRARIES = (str(Path(torch.__file__).parent), "<")


def node_location(node: Node) -> ir.Location:
    """The innermost line of the model's own code, under the name of the submodule that ran it.

    A node that a quantizer inserted has no line, and takes that of a close neighbour.
    """
    inputs, users = node.all_input_nodes[:1], list(islice(node.users, 1))
    nearby = [node, *inputs, *users, *(next_user for user in users for next_user in islice(user.users, 1))]
    place = next(filter(None, map(_own_line, nearby)), None)
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values() if path]
    name = modules[-1] if modules else node.name
    return ir.Location.name(name, ir.Location.file(*place, 0) if place else ir.Location.unknown())


def describe_node(node: Node) -> str:
    return f"{describe_location(node_location(node))}: {called_op(node)}"


def called_op(node: Node) -> str:
    """The op that the model called, through whatever wraps it."""
    op = node.args[1] if node.target is torch.ops.higher_order.with_effects else node.target
    if str(op).startswith("auto_functionalized"):
        op = node.args[0]
    elif op_name(node) == "saved_call":
        op = json.loads(node.args[1])["name"]
    # Nobody calls a prim: PyTorch has decomposed an ATen op into it, perhaps of another name.
    if str(op).startswith("prims."):
        op = node.meta.get(ORIGINAL, op)
    return re.sub(rf"^{OWN_OPS}\.", "torch.", str(op).removesuffix(".default"))


def place_in_model(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of these frames that runs the model's own code, as the start of a message."""
    places = (f"{frame.f_code.co_filename}:{line}: " for frame, line in frames)
    return next((place for place in places if not place.startswith((*_LIBRARIES, _COMPILER))), "")


def _own_line(node: Node) -> tuple[str, int] | None:
    frames = re.findall(r'File "([^"]+)", line (\d+),', node.meta.get("stack_trace") or "")
    inside_the_trace = takewhile(lambda frame: not frame[0].startswith(_COMPILER), reversed(frames))
    return next(
        ((file, int(line)) for file, line in inside_the_trace if not file.startswith(_LIBRARIES)), None
    )
