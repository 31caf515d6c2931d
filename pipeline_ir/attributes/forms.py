"""How a Python value is written as one of MLIR's builtin attributes, and read back."""

import dataclasses
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np
from torch_mlir import ir

from pipeline_ir.constants import make_attribute, read_attribute
from pipeline_ir.sizes import Dim, Symbol, Symbols, parse_size, size_text
from pipeline_ir.spelling import no_such

T = TypeVar("T")
Text = TypeVar("Text", bound=str)


@dataclass(frozen=True, eq=False)
class Form(Generic[T]):
    """`read` also takes the symbols that sizes may name. It raises a `ValueError` for a malformed value."""

    description: str
    write: Callable[[T], ir.Attribute]
    read: Callable[[ir.Attribute, Symbols], T]


def _expect(attribute: ir.Attribute, kinds: Any, description: str) -> ir.Attribute:
    if not isinstance(attribute, kinds):
        raise ValueError(f"expected {description}")
    return attribute


def _plain(description: str, kind: Any, write: Callable[[Any], ir.Attribute]) -> Form[Any]:
    return Form(description, write, lambda attribute, _: _expect(attribute, kind, description).value)


def _i64(value: int) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)


def integer(least: int) -> Form[int]:
    description = f"an integer, {least} or more"

    def read(attribute: ir.Attribute, _: Symbols) -> int:
        if not isinstance(attribute, ir.IntegerAttr) or attribute.value < least:
            raise ValueError(f"expected {description}")
        return int(attribute.value)

    return Form(description, _i64, read)


def builtin(description: str, *kinds: Any) -> Form[ir.Attribute]:
    """An attribute of one of these classes, as it is."""
    return Form(description, lambda value: value, lambda attribute, _: _expect(attribute, kinds, description))


FLAG: Form[bool] = Form(
    "no value", lambda _: ir.UnitAttr.get(), lambda mark, _: _expect(mark, ir.UnitAttr, "no value") is mark
)
BOOLEAN: Form[bool] = _plain("true or false", ir.BoolAttr, ir.BoolAttr.get)
REAL: Form[float] = _plain("a float", ir.FloatAttr, lambda value: ir.FloatAttr.get(ir.F64Type.get(), value))
STRING: Form[str] = _plain("a string", ir.StringAttr, ir.StringAttr.get)
REFERENCE: Form[str] = _plain("a symbol, such as @name", ir.FlatSymbolRefAttr, ir.FlatSymbolRefAttr.get)
COUNT = integer(0)


def _read_elements(attribute: ir.Attribute, _: Symbols) -> ir.Attribute:
    # The bindings do not downcast a parsed resource, whose text is only its name.
    if not isinstance(attribute, ir.DenseElementsAttr) and not str(attribute).startswith("dense_resource"):
        raise ValueError("expected dense elements")
    return attribute


ELEMENTS: Form[ir.Attribute] = Form("dense elements", lambda value: value, _read_elements)


def _read_words(attribute: ir.Attribute, _: Symbols) -> bytes:
    if not isinstance(attribute, ir.DenseElementsAttr) or str(attribute.type.element_type) != "i32":
        raise ValueError("expected dense elements of i32")
    return read_attribute(attribute).tobytes()


WORDS: Form[bytes] = Form(
    "dense elements of i32", lambda data: make_attribute(np.frombuffer(data, np.int32)), _read_words
)


def text(description: str, parse: Callable[[str, Symbols], T], write: Callable[[T], str] = str) -> Form[T]:
    """A string with a syntax of its own."""
    return Form(
        description,
        lambda value: ir.StringAttr.get(write(value)),
        lambda attribute, symbols: parse(_expect(attribute, ir.StringAttr, description).value, symbols),
    )


SIZE: Form[Dim] = text("a size", parse_size, size_text)


def one_of(values: Iterable[Text]) -> Form[Text]:
    choices = {str(value): value for value in values}
    description = "one of " + ", ".join(f'"{name}"' for name in choices)

    def parse(name: str, _: Symbols) -> Text:
        if name not in choices:
            raise ValueError(f"expected {description}")
        return choices[name]

    return text(description, parse)


def list_of(form: Form[T]) -> Form[tuple[T, ...]]:
    description = f"a list, each {form.description}"
    return Form(
        description,
        lambda values: ir.ArrayAttr.get([form.write(value) for value in values]),
        lambda items, symbols: tuple(
            form.read(item, symbols) for item in _expect(items, ir.ArrayAttr, description)
        ),
    )


def one_or_more(form: Form[T]) -> Form[tuple[T, ...]]:
    """A list, of which a single item is written without the brackets."""
    several = list_of(form)

    def read(attribute: ir.Attribute, symbols: Symbols) -> tuple[T, ...]:
        is_list = isinstance(attribute, ir.ArrayAttr) and len(attribute)
        return several.read(attribute, symbols) if is_list else (form.read(attribute, symbols),)

    return Form(
        f"{form.description}, or a list of them",
        lambda values: form.write(values[0]) if len(values) == 1 else several.write(values),
        read,
    )


def row(description: str, make: Callable[..., T], *forms: Form[Any]) -> Form[T]:
    """A list with one item in each of the forms. `make` gives a tuple of them."""

    def write(values: Any) -> ir.Attribute:
        return ir.ArrayAttr.get([form.write(value) for form, value in zip(forms, values, strict=True)])

    def read(attribute: ir.Attribute, symbols: Symbols) -> T:
        if not isinstance(attribute, ir.ArrayAttr) or len(attribute) != len(forms):
            raise ValueError(f"expected {description}")
        return make(*(form.read(item, symbols) for form, item in zip(forms, attribute, strict=True)))

    return Form(description, write, read)


def dictionary(form: Form[T]) -> Form[dict[str, T]]:
    description = f"a dictionary of {form.description}"
    return Form(
        description,
        lambda values: ir.DictAttr.get({name: form.write(value) for name, value in values.items()}),
        lambda entries, symbols: {
            entry.name: form.read(entry.attr, symbols) for entry in _expect(entries, ir.DictAttr, description)
        },
    )


def record(kind: type[T], forms: dict[str, Form[Any]] | None = None) -> Form[T]:
    """A dataclass, as a dictionary of the fields that differ from their defaults.

    Without `forms`, the form of each field follows from its type.
    """
    defaults = {field.name: field.default for field in dataclasses.fields(typing.cast(Any, kind))}

    def write(value: T) -> ir.Attribute:
        fields = vars(value).items()
        stated = {name: x for name, x in fields if isinstance(x, np.ndarray) or x != defaults[name]}
        return write_fields(kind, stated, forms)

    def read(attribute: ir.Attribute, _: Symbols) -> T:
        fields = read_fields(kind, attribute, forms)
        if missing := [name for name, value in (defaults | fields).items() if value is dataclasses.MISSING]:
            raise ValueError(f"it lacks {missing[0]}")
        return kind(**fields)

    return Form(f"a dictionary of {', '.join(defaults)}", write, read)


def write_fields(
    kind: type, values: dict[str, Any], forms: dict[str, Form[Any]] | None = None
) -> ir.Attribute:
    """Some of the fields of a dataclass."""
    forms = forms or _field_forms(kind)
    return ir.DictAttr.get({name: forms[name].write(value) for name, value in values.items()})


def read_fields(
    kind: type, attribute: ir.Attribute, forms: dict[str, Form[Any]] | None = None
) -> dict[str, Any]:
    forms, entries = forms or _field_forms(kind), list(_expect(attribute, ir.DictAttr, "a dictionary"))
    if unknown := [entry.name for entry in entries if entry.name not in forms]:
        raise ValueError(no_such("field", unknown[0], forms))
    return {entry.name: forms[entry.name].read(entry.attr, ()) for entry in entries}


@cache
def _field_forms(kind: type) -> dict[str, Form[Any]]:
    return {name: _form_of(hint) for name, hint in typing.get_type_hints(kind).items()}


def _form_of(hint: Any) -> Form[Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is frozenset:
        items = list_of(_form_of(arguments[0]))
        return Form(
            items.description,
            lambda values: items.write(tuple(sorted(values))),
            lambda attribute, symbols: frozenset(items.read(attribute, symbols)),
        )
    if origin is tuple and arguments[-1] is ...:
        return list_of(_form_of(arguments[0]))
    if origin is tuple:
        return row(f"a list of {len(arguments)}", as_tuple, *map(_form_of, arguments))
    simple: dict[type, Form[Any]] = {bool: BOOLEAN, int: COUNT, str: STRING}
    return simple.get(hint) or record(hint)


def as_tuple(*items: Any) -> Any:
    return items


_RANGE = '["name", least, most]'
_GIVEN = row(_RANGE, as_tuple, STRING, COUNT, COUNT)
_MEASURED = row(
    f'{_RANGE}, or the same with "measured" last', as_tuple, STRING, COUNT, COUNT, one_of(["measured"])
)
_RANGES = list_of(
    Form(
        _RANGE,
        lambda fields: (_GIVEN if len(fields) == 3 else _MEASURED).write(fields),
        lambda fields, _: (
            _MEASURED if isinstance(fields, ir.ArrayAttr) and len(fields) > 3 else _GIVEN
        ).read(fields, ()),
    )
)


def _read_symbols(attribute: ir.Attribute, _: Symbols) -> Symbols:
    rows = enumerate(_RANGES.read(attribute, ()))
    symbols = tuple(Symbol(slot, *fields[:3], is_measured=len(fields) > 3) for slot, fields in rows)
    if empty := [symbol for symbol in symbols if symbol.least > symbol.most]:
        raise ValueError(f"the range of {empty[0].name} is empty")
    return symbols


SYMBOLS: Form[Symbols] = Form(
    _RANGES.description,
    lambda symbols: _RANGES.write(
        tuple((x.name, x.least, x.most, *["measured"] * x.is_measured) for x in symbols)
    ),
    _read_symbols,
)
