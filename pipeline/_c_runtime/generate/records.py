"""The records of `program.bin` as C structures, and a function that reads each."""

import re
from collections.abc import Iterator
from graphlib import TopologicalSorter
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from pipeline._artifact.flat import FIELDS, SINCE
from pipeline._artifact.manifest import Manifest, TensorInfo

# The C type and the reader of each type that is not a record, a list or a choice.
_SCALARS: dict[Any, tuple[str, str]] = {
    int: ("Word ", "vkm_read_number"),
    Annotated[int, "signed"]: ("Word ", "vkm_read_signed"),
    bool: ("bool ", "vkm_read_flag"),
    str: ("const char *", "vkm_read_text"),
}
_SCALAR_LISTS = {int: "WordList", str: "TextList"}
# Members that the file does not hold. `vkm_parse_program` fills them in.
_DERIVED_MEMBERS: dict[Any, list[str]] = {
    TensorInfo: ["size_t item_size; /* 0 for a type that we do not know. */"],
    Manifest: [
        "Bytes flat; /* The copy of program.bin that its texts lie in. */",
        "Word version;",
        "WordList buffers_with_data;",
    ],
}


def declarations() -> Iterator[str]:
    yield "/* The records of program.bin. docs/artifact-format.md says what each field means. */"
    yield '#include "reader.h"'
    listed = {_item(hint) for record in FIELDS for hint in _fields(record).values() if _is_list(hint)}
    for record in _inner_records_first():
        name, members = _c_name(record), []
        for field, hint in _fields(record).items():
            if get_origin(hint) is Literal:
                choices = ", ".join(choice.upper() for choice in get_args(hint))
                yield f"typedef enum {{ {choices} }} {_enum_name(record, field)};"
                members.append(f"{_enum_name(record, field)} {field};")
            else:
                members.append(f"{_c_type(hint)}{field};")
        members += _DERIVED_MEMBERS.get(record, [])
        yield _block(f"typedef struct {name}", members) + f" {name};"
        if record in listed:
            yield f"typedef LIST({name}) {name}List;"
    yield "Program vkm_read_program(Reader *reader);"


def readers() -> Iterator[str]:
    yield '#include "records.h"'
    for record in _inner_records_first():
        name = _c_name(record)
        statements = [f"{name} record = {{0}};"]
        for field, hint in _fields(record).items():
            statement = _reading(record, field, hint)
            since = SINCE.get((record, field))
            statements += [f"if (reader->version >= {since})", f"    {statement}"] if since else [statement]
        linkage = "" if record is Manifest else "static "
        yield _block(f"{linkage}{name} {_reader(record)}(Reader *reader)", [*statements, "return record;"])


def _reading(record: type, field: str, hint: Any) -> str:
    if _is_list(hint):
        return f"READ_LIST(reader, record.{field}, {_reader(_item(hint))});"
    if get_origin(hint) is Literal:
        fault = f"has a {_c_name(record).lower()} with an unknown {field}"
        choice = f'vkm_read_choice(reader, {len(get_args(hint))}, "{fault}")'
        return f"record.{field} = ({_enum_name(record, field)}){choice};"
    return f"record.{field} = {_reader(hint)}(reader);"


def _inner_records_first() -> Iterator[Any]:
    def parts(record: type) -> list[Any]:
        return [part for part in map(_item, _fields(record).values()) if part in FIELDS]

    return iter(TopologicalSorter({record: parts(record) for record in FIELDS}).static_order())


def _fields(record: type) -> dict[str, Any]:
    hints = get_type_hints(record, include_extras=True)
    return {name: hints[name] for name in FIELDS[record].split()}


def _is_list(hint: Any) -> bool:
    return get_origin(hint) is tuple


def _item(hint: Any) -> Any:
    """The type of a list's items. Any other type is its own."""
    return get_args(hint)[0] if _is_list(hint) else hint


def _c_name(record: type) -> str:
    """As docs/artifact-format.md names it."""
    return "Program" if record is Manifest else record.__name__.removesuffix("Info")


def _enum_name(record: type, field: str) -> str:
    return _c_name(record) + field.capitalize()


def _c_type(hint: Any) -> str:
    """What precedes a member's name."""
    if _is_list(hint):
        return (_SCALAR_LISTS.get(_item(hint)) or f"{_c_name(_item(hint))}List") + " "
    return _SCALARS[hint][0] if hint in _SCALARS else f"{_c_name(hint)} "


def _reader(hint: Any) -> str:
    if hint in _SCALARS:
        return _SCALARS[hint][1]
    return ("vkm_read" if hint is Manifest else "read") + re.sub("(?=[A-Z])", "_", _c_name(hint)).lower()


def _block(head: str, lines: list[str]) -> str:
    return "\n    ".join([f"{head} {{", *lines]) + "\n}"
