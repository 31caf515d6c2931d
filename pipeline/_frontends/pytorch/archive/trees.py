"""How a saved program's inputs and outputs nest. PyTorch imports the modules that such a pytree names."""

import json
from typing import Any

from pipeline._frontends.pytorch.archive.members import NeedsCodeError
from pipeline._frontends.pytorch.archive.names import identifier, quotable

_Tree = dict[str, Any]
_PROTOCOL = 1
_LEAF: _Tree = {"type": None, "context": None, "children_spec": []}


def output_tree(text: str) -> str:
    """A call returns a flat list, so only the names of outputs matter, and not the class that held them."""
    _, tree = json.loads(text)
    leaves = [_LEAF] * _count_leaves(tree)
    if tree["type"] is None:
        return json.dumps([_PROTOCOL, _LEAF])
    keys = json.loads(context) if isinstance(context := tree["context"], str) and context[:1] == "[" else []
    is_named = all(isinstance(key, str) for key in keys) and len(set(keys)) == len(leaves)
    return json.dumps([_PROTOCOL, _node("dict", keys, leaves) if is_named else _node("tuple", None, leaves)])


def input_tree(text: str) -> str:
    _, tree = json.loads(text)
    tree = _plain(tree)
    # Keyword arguments become the parameters of a generated function.
    for arguments in tree["children_spec"][1:]:
        for keyword in json.loads(arguments["context"]) or ():
            identifier(str(keyword))
    return json.dumps([_PROTOCOL, tree])


def _plain(tree: _Tree) -> _Tree:
    kind, context, children = tree["type"], tree["context"], list(map(_plain, tree["children_spec"]))
    if kind is None:
        return _LEAF
    if kind == "collections.defaultdict":
        return _node("dict", _plain_keys(context["dict_context"]), children)
    if kind == "collections.namedtuple":
        # Its context only selects among the classes that this process has registered.
        return {"type": kind, "context": context, "children_spec": children}
    keys = _plain_keys(json.loads(context))
    if kind.startswith("transformers."):
        return _node("dict", keys, children)
    return {"type": kind, "context": json.dumps(keys), "children_spec": children}


def _plain_keys(context: Any) -> Any:
    """Keys are pasted into guards, and a JSON object stands for an enum to import."""
    if isinstance(context, dict):
        raise NeedsCodeError(f"an input has the key {context!r:.80}, which is not a string or a number")
    if isinstance(context, list):
        return list(map(_plain_keys, context))
    return quotable(context) if isinstance(context, str) else context


def _node(builtin: str, context: Any, children: list[_Tree]) -> _Tree:
    return {"type": f"builtins.{builtin}", "context": json.dumps(context), "children_spec": children}


def _count_leaves(tree: _Tree) -> int:
    return 1 if tree["type"] is None else sum(map(_count_leaves, tree["children_spec"]))
