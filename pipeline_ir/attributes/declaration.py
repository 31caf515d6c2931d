"""What declaring an attribute gives: its description, and typed ways to read and write it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.attributes.forms import STRING, Form, one_or_more
from pipeline_ir.locations import describe_location
from pipeline_ir.remembering import remembered
from pipeline_ir.sizes import Symbols
from pipeline_ir.values import element_name

T = TypeVar("T")
# What an attribute stands on: an op, or the attributes of one argument or result of a function.
Holder: TypeAlias = ir.Operation | ir.OpView | Mapping[str, ir.Attribute] | ir.DictAttr

# Places. Any other is an op's name, or a pattern such as "linalg.*".
MODULE, FUNCTION, ARGUMENT, RESULT = "builtin.module", "func.func", "argument", "result"

_LONGEST_VALUE = 120
_TEXTS = one_or_more(STRING)


@dataclass(frozen=True, eq=False)
class Declaration:
    name: str
    places: tuple[str, ...]
    meaning: str

    def is_on(self, holder: Holder) -> bool:
        return self.name in attributes_on(holder)

    def remove(self, holder: Holder) -> None:
        if self.name in (attributes := attributes_on(holder)):
            del attributes[self.name]

    def refusal(self, reason: object, holder: Holder, location: ir.Location | None = None) -> CompileError:
        """An error that quotes the attribute, at its op's location unless another is given."""
        location = location or getattr(holder, "location", None)
        where = f"{describe_location(location)}: " if location else ""
        if not self.is_on(holder):
            return CompileError(f"{where}{self.name} {reason}")
        value = str(attributes_on(holder)[self.name])
        value = value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."
        return CompileError(f"{where}{self.name}{'' if value == 'unit' else f' = {value}'}: {reason}")


@dataclass(frozen=True, eq=False)
class Attribute(Declaration, Generic[T]):
    """To read a value that has sizes in it, pass the symbols of its function."""

    form: Form[T]

    def get(self, holder: Holder | None, symbols: Symbols = ()) -> T | None:
        if holder is None or self.name not in (attributes := attributes_on(holder)):
            return None
        try:
            return self.read(attributes[self.name], symbols)
        except ValueError as error:
            raise self.refusal(error, holder) from None

    def of(self, holder: Holder, symbols: Symbols = ()) -> T:
        """`get`, where the attribute has to be there."""
        if (value := self.get(holder, symbols)) is None:
            raise self.refusal("is missing", holder)
        return value

    @remembered
    def read(self, attribute: ir.Attribute, symbols: Symbols) -> T:
        return self.form.read(attribute, symbols)

    def set(self, holder: Holder, value: T) -> None:
        attributes_on(holder)[self.name] = self.form.write(value)

    def entry(self, value: T) -> dict[str, ir.Attribute]:
        """For a new op, an argument or a result."""
        return {self.name: self.form.write(value)}


@dataclass(frozen=True, eq=False)
class TensorAttribute(Declaration, Generic[T]):
    """It describes tensors: a string on a function's argument, or on an op a string for each result.

    `parse` takes that string, the tensor's shape and element type, and the symbols of its function.
    """

    syntax: str
    parse: Callable[[str, Sequence[int], str, Symbols], T]
    write: Callable[[T], str] = str

    def get(self, value: ir.Value, symbols: Symbols = ()) -> T | None:
        holder = holder_of(value)
        if self.name not in (attributes := attributes_on(holder)):
            return None
        is_argument = isinstance(value, ir.BlockArgument)
        types = (value.type,) if is_argument else tuple(value.owner.results.types)
        try:
            return self.read(attributes[self.name], types, symbols)[0 if is_argument else value.result_number]
        except ValueError as error:
            raise self.refusal(error, holder, value.location) from None

    def of(self, value: ir.Value, symbols: Symbols = ()) -> T:
        """`get`, where the attribute has to be there."""
        if (found := self.get(value, symbols)) is None:
            raise self.refusal(f"is missing for a {value.type}", {}, value.location)
        return found

    @remembered
    def read(self, attribute: ir.Attribute, types: tuple[ir.Type, ...], symbols: Symbols) -> tuple[T, ...]:
        texts = _TEXTS.read(attribute, ())
        if len(texts) != len(types):
            raise ValueError(f"it must have one string for each tensor, so {len(types)} and not {len(texts)}")
        return tuple(
            self.parse(text, getattr(type_, "shape", ()), element_name(type_), symbols)
            for text, type_ in zip(texts, types, strict=True)
        )

    def set(self, holder: Holder, values: Sequence[T]) -> None:
        attributes_on(holder)[self.name] = _TEXTS.write(tuple(map(self.write, values)))

    def entry(self, value: T) -> dict[str, ir.Attribute]:
        """For an argument."""
        return {self.name: STRING.write(self.write(value))}


def holder_of(value: ir.Value) -> Holder:
    """The op that gives a value, or the attributes of a function's argument."""
    if not isinstance(value, ir.BlockArgument):
        return value.owner.operation
    attributes = value.owner.owner.attributes
    return attributes["arg_attrs"][value.arg_number] if "arg_attrs" in attributes else {}


def attributes_on(holder: Holder) -> Any:
    return getattr(holder, "attributes", holder)
