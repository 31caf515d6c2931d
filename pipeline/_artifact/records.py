"""Frozen dataclasses to JSON and back. Their annotations are the schema."""

import dataclasses
import json
import math
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

from pipeline_errors import ArtifactError

Record = TypeVar("Record")
_Decoder = Callable[[Any, str], Any]


def to_json(record: object, indent: int | None = None) -> bytes:
    separators = (",", ":") if indent is None else None
    return json.dumps(record, default=vars, indent=indent, separators=separators).encode()


def parse_json(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArtifactError(f"its JSON is not valid ({error})") from None


def parse_versioned(text: bytes, format_name: str, newest: int) -> dict[str, Any]:
    """The JSON object in `text`, once it has named this format and a version that we can read."""
    document = parse_json(text)
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise ArtifactError(f"its format is not {format_name}")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ArtifactError("it has no format version")
    if version > newest:
        raise ArtifactError(
            f"it has format version {version}, which is newer than this release's {newest}; "
            "upgrade quant-pipeline"
        )
    return document


def from_json(kind: type[Record], value: object, where: str) -> Record:
    """Builds a record. Unknown keys are skipped: a later release may add fields that do not affect a run."""
    return cast(Record, _decoder(cast(Any, kind))(value, where))


@cache
def _decoder(kind: Any) -> _Decoder:
    arguments = get_args(kind)
    if dataclasses.is_dataclass(kind):
        return _record_decoder(kind)
    if get_origin(kind) is tuple:
        return _tuple_decoder(arguments)
    if get_origin(kind) is Literal:
        return _checked(lambda value: value in arguments, "one of " + ", ".join(arguments))
    if kind == Annotated[int, "signed"]:
        return _checked(lambda value: type(value) is int and -(2**63) <= value < 2**63, "an integer")
    if kind is int:
        return _checked(lambda value: type(value) is int and 0 <= value < 2**63, "a whole number")
    if kind is float:
        return _checked(lambda value: type(value) is float and math.isfinite(value), "a number")
    container = get_origin(kind) or kind
    if arguments and arguments[-1] is not Any:
        return _collection_decoder(container, arguments[-1])
    return _checked(lambda value: type(value) is container, f"a {container.__name__}")


def _checked(accepts: Callable[[Any], bool], expected: str) -> _Decoder:
    def decode(value: Any, where: str) -> Any:
        if not accepts(value):
            raise ArtifactError(f"{where} is not {expected}")
        return value

    return decode


def _collection_decoder(container: type, item: type) -> _Decoder:
    """A list or a dict of texts or floats. A vocabulary is long, so this checks only the set of types."""
    allowed = {float, int} if item is float else {item}

    def accepts(value: Any) -> bool:
        items = value.values() if type(value) is dict else value
        return type(value) is container and set(map(type, items)) <= allowed

    return _checked(accepts, f"a {container.__name__} of {item.__name__}")


def _tuple_decoder(arguments: tuple[Any, ...]) -> _Decoder:
    element = _decoder(arguments[0])
    length = None if arguments[-1] is Ellipsis else len(arguments)

    def decode(value: Any, where: str) -> Any:
        if type(value) is not list or length not in (None, len(value)):
            raise ArtifactError(f"{where} is not a list" + (f" of {length}" if length else ""))
        return tuple(element(item, f"{where}[{index}]") for index, item in enumerate(value))

    return decode


def _record_decoder(kind: Any) -> _Decoder:
    fields = {name: _decoder(hint) for name, hint in get_type_hints(kind, include_extras=True).items()}
    required = [field.name for field in dataclasses.fields(kind) if field.default is dataclasses.MISSING]

    def decode(value: Any, where: str) -> Any:
        if type(value) is not dict:
            raise ArtifactError(f"{where} is not an object")
        for name in required:
            if name not in value:
                raise ArtifactError(f"{where} lacks {name}")
        return kind(
            **{name: field(value[name], f"{where}.{name}") for name, field in fields.items() if name in value}
        )

    return decode
