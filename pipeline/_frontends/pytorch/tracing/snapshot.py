"""What Python holds for a module between calls: its attributes, and the variables that its code names."""

import copy
import queue
import random
import sys
import sysconfig
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from pipeline._frontends.pytorch.symbols import SYMBOLIC, expression

ABSENT = object()
_SCALARS = (bool, int, float, complex, str, bytes, type(None), np.generic, torch.dtype, torch.device)
_MUTABLE = (list, deque, set, dict, np.ndarray, bytearray)
# A module's tensors and children have the names of its attributes.
_MEMBERS = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"training"}
# A library's globals and classes hold its caches and switches, and no state, unless it defines the model.
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
# The packages whose objects hold no state either.
_MACHINERY = frozenset({"torch", "numpy", *sys.stdlib_module_names})
# Except SimpleNamespace, Namespace, UserDict and threading.local, in which users keep their own values.
_MACHINERY -= {"types", "argparse", "collections", "_thread"}
# Of these packages, only the file that defines the model is searched. The rest is slow, and has no state.
_ONE_FILE_A_MODEL = ("transformers",)
_GENERATORS = (Iterator, random.Random, np.random.RandomState, np.random.Generator)
_QUEUES = (queue.Queue, queue.SimpleQueue)

# The values inside nested containers, by their paths from it, such as `.0.key`.
Leaves = dict[str, Any]
# A variable, in any snapshot that reaches it.
Identity = tuple[int, str]
# Whether the globals and classes of the Python module of this name may hold state.
_IsWatched = Callable[[str | None], bool]


@dataclass(frozen=True, eq=False)
class _Namespace:
    """Named variables: those of a dict, or else the attributes of an object."""

    prefix: str
    owner: Any
    # By default, whichever the dict or the class has.
    names: tuple[str, ...] | None = None

    def read(self) -> dict[str, Any]:
        if isinstance(self.owner, type):
            own = {name: member for name, member in vars(self.owner).items() if name[:2] != "__"}
            return {name: member for name, member in own.items() if not hasattr(type(member), "__get__")}
        if self.names is None:
            return {name: value for name, value in self.owner.items() if name not in _BOOKKEEPING}
        return {name: value for name in self.names if (value := self.get(name)) is not ABSENT}

    def get(self, name: str) -> Any:
        if isinstance(self.owner, type):
            return vars(self.owner).get(name, ABSENT)
        # An empty cell raises ValueError.
        with suppress(AttributeError, KeyError, ValueError):
            return self.owner[name] if isinstance(self.owner, dict) else getattr(self.owner, name)
        return ABSENT

    def write(self, name: str, value: Any) -> None:
        if isinstance(self.owner, dict):
            self.owner.pop(name) if value is ABSENT else self.owner.update({name: value})
        else:
            kind, owner = type if isinstance(self.owner, type) else object, self.owner
            kind.__delattr__(owner, name) if value is ABSENT else kind.__setattr__(owner, name, value)


class Variable(NamedTuple):
    scope: _Namespace
    name: str

    @property
    def path(self) -> str:
        return f"{self.scope.prefix}{self.name}".removesuffix(".cell_contents")

    @property
    def identity(self) -> Identity:
        return id(self.scope.owner), self.name

    def get(self) -> Any:
        return self.scope.get(self.name)

    def set(self, value: Any) -> None:
        self.scope.write(self.name, value)


class VariableChange(NamedTuple):
    variable: Variable
    old: Leaves
    new: Leaves


class Snapshot:
    """It copies containers and numpy arrays, and only refers to tensors."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._scopes: dict[_Namespace, dict[str, Any]] = {}
        self._contents: dict[Variable, list[tuple[Any, Any]]] = {}
        self.leaves: dict[Variable, Leaves] = {}
        is_watched = cache(partial(_is_watched, _defining_modules(module)))
        pending, seen = deque[tuple[str, Any]]([("", module)]), dict[int, Any]()
        while pending:
            path, holder = pending.popleft()
            if id(holder) in seen:
                continue
            seen[id(holder)] = holder
            for scope in _scopes_of(holder, f"{path}." if path else "", is_watched):
                self._scopes[scope] = scope.read()
                for name, value in self._scopes[scope].items():
                    variable, containers = Variable(scope, name), list[Any]()
                    self.leaves[variable] = leaves = _leaves(value, containers)
                    if containers:
                        self._contents[variable] = [(held, _copied(held)) for held in containers]
                    inner = (at for at in leaves if _may_hold_more(leaves[at]))
                    pending += ((variable.path + at, leaves[at]) for at in inner)
            pending += ((path, part) for part in _parts_of(holder, is_watched))

    def tensors(self) -> dict[str, torch.Tensor]:
        return {
            variable.path + at: leaf
            for variable, leaves in self.leaves.items()
            for at, leaf in leaves.items()
            if isinstance(leaf, torch.Tensor)
        }

    def generators(self) -> list[Variable]:
        """These change in ways that a snapshot cannot see."""
        kinds = (*_GENERATORS, *_QUEUES)
        return [
            variable
            for variable, leaves in self.leaves.items()
            if any(isinstance(leaf, kinds) for leaf in leaves.values())
        ]

    def globals_naming(self, names: set[str]) -> list[dict[str, Any]]:
        """Those of the functions whose code has one of these names in it."""
        scopes = (scope for scope in self._scopes if isinstance(scope.owner, dict))
        return [scope.owner for scope in scopes if names.intersection(scope.names or ())]

    def owners(self) -> frozenset[int]:
        return frozenset(id(scope.owner) for scope in self._scopes)

    def variables(self, identities: Iterable[Identity]) -> list[Variable]:
        """Those of them that this reaches, whether or not they are set."""
        owners = {id(scope.owner): scope for scope in self._scopes}
        return [Variable(owners[owner], name) for owner, name in identities if owner in owners]

    def changes(self) -> list[VariableChange]:
        candidates = (
            VariableChange(variable, self.leaves.get(variable, {"": ABSENT}), _leaves(variable.get(), []))
            for variable in self._altered()
        )
        return [change for change in candidates if not are_same(change.old, change.new)]

    def restore(self, changes: Iterable[VariableChange] | None = None) -> None:
        """Undoes these changes, or by default all."""
        for variable in self._altered() if changes is None else (change.variable for change in changes):
            if variable.get() is not (value := self._scopes[variable.scope].get(variable.name, ABSENT)):
                variable.set(value)
            for container, contents in self._contents.get(variable, ()):
                _refill(container, contents)

    def _altered(self) -> list[Variable]:
        """The variables that are bound anew, and those whose containers may have other contents."""
        found = dict.fromkeys(self._contents)
        for scope, before in self._scopes.items():
            now = scope.read()
            names = (name for name in before | now if now.get(name, ABSENT) is not before.get(name, ABSENT))
            found |= {Variable(scope, name): None for name in names}
        return list(found)


def are_same(first: Leaves, second: Leaves) -> bool:
    return first.keys() == second.keys() and all(is_same(leaf, second[at]) for at, leaf in first.items())


def is_same(first: Any, second: Any) -> bool:
    """Tensors and other objects are compared by identity."""
    if isinstance(first, SYMBOLIC) and isinstance(second, SYMBOLIC):
        return bool(expression(first) == expression(second))
    return first is second or (isinstance(first, _SCALARS) and repr(first) == repr(second))


def _leaves(value: Any, containers: list[Any], enclosing: tuple[int, ...] = ()) -> Leaves:
    """The mutable containers on the way are added to `containers`."""
    if not isinstance(value, (*_MUTABLE, tuple)) or id(value) in enclosing:
        return {"": value}
    if isinstance(value, _MUTABLE):
        containers.append(value)
    if isinstance(value, np.ndarray | bytearray):
        return {"": hash((np.shape(value), np.asarray(value).tobytes()))}
    return {
        f".{key}{at}": leaf
        for key, item in _top_level(value).items()
        for at, leaf in _leaves(item, containers, (*enclosing, id(value))).items()
    } or {"": type(value)}


def _copied(container: Any) -> Any:
    return _top_level(container) if isinstance(container, dict) else copy.copy(container)


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, np.ndarray | bytearray):
        if np.asarray(container).tobytes() != np.asarray(contents).tobytes():
            np.asarray(container)[...] = contents
    elif not are_same(_top_level(container), _top_level(contents)):
        container.clear()
        (container.extend if isinstance(container, list | deque) else container.update)(contents)


def _top_level(container: Any) -> dict[Any, Any]:
    """What a dict stores. A subclass may build something else for each lookup, as transformers' do."""
    if isinstance(container, OrderedDict):
        return dict(OrderedDict.items(container))
    return dict(dict.items(container) if isinstance(container, dict) else enumerate(container))


def _may_hold_more(value: Any) -> bool:
    return not isinstance(value, (*_SCALARS, *SYMBOLIC, torch.Tensor, ModuleType))


def _defining_modules(module: torch.nn.Module) -> set[str]:
    """The packages that define its layers, and whichever base classes have a `forward`."""
    kinds = set(map(type, module.modules()))
    bases = {base for kind in kinds for base in kind.__mro__ if "forward" in vars(base)}
    packages = {kind.__module__: kind.__module__.partition(".")[0] for kind in kinds | bases}
    return {
        name if top in _ONE_FILE_A_MODEL else top for name, top in packages.items() if top not in _MACHINERY
    }


def _is_watched(defining: set[str], module_name: str | None) -> bool:
    if not defining.isdisjoint([module_name, (module_name or "").partition(".")[0]]):
        return True
    path = getattr(sys.modules.get(module_name or ""), "__file__", None) or ""
    return module_name not in sys.builtin_module_names and not path.startswith(_LIBRARIES)


def _scopes_of(holder: Any, prefix: str, is_watched: _IsWatched) -> list[_Namespace]:
    if isinstance(holder, torch.nn.Module):
        # A graph module compiles its code at the first call.
        tensors = tuple(name for name, value in vars(holder).items() if torch.is_tensor(value))
        own = _Namespace(prefix, vars(holder), tensors if isinstance(holder, torch.fx.GraphModule) else None)
        return [own, *(_Namespace(prefix, vars(holder)[members]) for members in _MEMBERS)]
    if isinstance(holder, FunctionType):
        return list(_scopes_of_function(holder, is_watched))
    if isinstance(holder, type):
        return [_Namespace(f"{holder.__name__}.", holder)] if is_watched(holder.__module__) else []
    if type(holder).__module__.partition(".")[0] in _MACHINERY:
        return []
    members = (member for kind in type(holder).__mro__[:-1] for member in vars(kind).values())
    names = (member.__name__ for member in members if isinstance(member, MemberDescriptorType))
    slots = tuple(name for name in names if name[:2] != "__")
    return [_Namespace(prefix, holder, slots), _Namespace(prefix, getattr(holder, "__dict__", {}))]


def _scopes_of_function(function: FunctionType, is_watched: _IsWatched) -> Iterator[_Namespace]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield _Namespace(f"{name}.", cell, ("cell_contents",))
    if not is_watched(function.__globals__.get("__name__")):
        return
    names, prefix = tuple(dict.fromkeys(_names_in(function.__code__))), f"{function.__name__}."
    yield _Namespace("", function.__globals__, names)
    yield _Namespace(prefix, vars(function))
    yield _Namespace(prefix, function, ("__defaults__", "__kwdefaults__"))
    for name in names:
        imported = function.__globals__.get(name)
        if isinstance(imported, ModuleType) and is_watched(imported.__name__):
            yield _Namespace(f"{name}.", vars(imported), names)


def _parts_of(holder: Any, is_watched: _IsWatched) -> list[Any]:
    """What else to search from an object: its class, methods and hooks, or what a method is bound to."""
    if isinstance(holder, MethodType):
        return [holder.__self__, holder.__func__]
    if isinstance(holder, partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if isinstance(holder, type):
        methods = (getattr(own, "__func__", getattr(own, "fget", own)) for own in vars(holder).values())
        own = [method for method in methods if isinstance(method, FunctionType)]
        return [*holder.__bases__, *own] if is_watched(holder.__module__) else []
    hooks = [vars(holder)[kind].values() for kind in _HOOKS] if isinstance(holder, torch.nn.Module) else []
    return [type(holder), *(hook for registered in hooks for hook in registered)]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        yield from _names_in(inner)
