"""The names that a saved graph may use. FX pastes them into the Python that it generates for the graph."""

import keyword
import re
from functools import cache
from typing import NoReturn

import torch

from pipeline._frontends.pytorch.archive.members import NeedsCodeError
from pipeline._frontends.pytorch.nodes import OWN_OPS

# Arithmetic on sizes, and what tracing leaves of no_grad, autocast and vmap.
_FUNCTIONS = re.compile(
    r"_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|abs|[lr]shift|[gl][et]|eq|ne|and_|or_|not_)"
    r"|math\.(ceil|floor|trunc)|builtins\.round|torch\._?sym_(int|float|ite|max|min|not|sqrt|sum)"
    r"|torch\._C\._set_grad_enabled|torch\.amp\.autocast_mode\._(enter|exit)_autocast"
    r"|torch\._functorch\.predispatch\.(_(add|remove)_batch_dim|_vmap_(in|de)crement_nesting|lazy_load_decompositions)"
)
# These only call a graph, or an op, that is itself checked.
_HIGHER_ORDER_OPS = (
    *("associative_scan", "auto_functionalized", "auto_functionalized_v2", "cond", "flex_attention"),
    *("hints_wrapper", "invoke_quant", "invoke_subgraph", "map_impl", "out_dtype", "scan", "strict_mode"),
    *("tag_activation_checkpoint", "while_loop", "with_effects", "wrap", "wrap_with_autocast"),
    "wrap_with_set_grad_enabled",
)
# Elsewhere a string may name a file, a kernel's source or a process group. In these it selects a mode.
_WITH_PLAIN_STRINGS = ("aten", "export", "prims", "quantized", "quantized_decomposed", "torchao")
_WITH_OUTSIDE_EFFECTS = ("aten::from_file", "aten::_print")


def identifier(name: str) -> str:
    """An argument that is passed by position has an empty name, and some have Python's `from` for one."""
    if name not in ("", "from") and (not name.isidentifier() or keyword.iskeyword(name) or name == "torch"):
        raise NeedsCodeError(f"the name {name!r:.80} is not a plain identifier")
    return name


def quotable(text: str) -> str:
    """Text that stays inside whichever quotes it is pasted between."""
    if not text.isprintable() or re.search(r"""['"\\]""", text):
        raise NeedsCodeError(
            f"the text {text!r:.80} may well be harmless, but PyTorch pastes it into Python as it is, so it "
            "must have no quotes, backslashes or control characters"
        )
    return text


def attribute_path(path: str) -> str:
    """Such as `layers.0.weight`. It is set on a GraphModule, whose own attributes it must not replace."""
    parts = quotable(path).split(".")
    if parts[0] in _private_attributes() or any(re.fullmatch(r"__\w+__", part) for part in parts):
        raise NeedsCodeError(f"the name {path!r:.80} is one of Python's or PyTorch's own attributes")
    return path


@cache
def _private_attributes() -> frozenset[str]:
    module = torch.fx.GraphModule(torch.nn.Module(), torch.fx.Graph())
    return frozenset(name for name in [*dir(module), "_in_spec", "_out_spec"] if name.startswith("_"))


def refuse_object(name: str) -> NoReturn:
    raise NeedsCodeError(f"it holds the custom object {name:.80}")


def is_unregistered(target: str) -> bool:
    """Whether it is an op of a library that this process has not imported."""
    found = re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)\.\w+", target, re.ASCII)
    if found is None or found[1] in (OWN_OPS, "higher_order"):
        return False
    return not torch._C._jit_get_schemas_for_operator(f"{found[1]}::{found[2]}")


def operator(target: str) -> str:
    """An unregistered one is replaced before PyTorch sees it."""
    if is_unregistered(target):
        return target
    found = re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)(?:\.(\w+))?", target)
    if not (_is_tensor_op(*found.groups()) if found else _FUNCTIONS.fullmatch(target)):
        raise NeedsCodeError(f"it calls {target:.120}, which is not known to compute only on tensors")
    return target


def check_takes_text(target: str) -> None:
    """Arithmetic on sizes ends in sympy, which evaluates text. An op's schema checks what it is given."""
    if not target.startswith(("torch.ops.", "torch.amp.")):
        raise NeedsCodeError(f"it passes text to {target}")


def _is_tensor_op(namespace: str, name: str, overload: str | None) -> bool:
    if namespace == OWN_OPS:
        return False
    if namespace == "higher_order":
        return name in _HIGHER_ORDER_OPS and overload is None
    qualified = f"{namespace}::{name}"
    # TorchScript's builtins, such as aten::save, are not in the dispatcher.
    if not overload or not torch._C._dispatch_has_kernel(f"{qualified}.{overload}".removesuffix(".default")):
        return False
    if namespace in _WITH_PLAIN_STRINGS:
        return qualified not in _WITH_OUTSIDE_EFFECTS
    arguments = getattr(getattr(getattr(torch.ops, namespace), name), overload)._schema.arguments
    return not any(re.search("str|Any|PyObject", str(argument.type)) for argument in arguments)
