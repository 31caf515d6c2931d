"""A .pt2's JSON as the records of PyTorch's schema.

PyTorch trusts every field to have its type, and pastes many strings into Python that it then runs. Here each
value must have its field's type, and each string must pass its field's rule. A string with no rule is
refused, so text in a field that a later PyTorch adds is too.
"""

import dataclasses
import typing
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any

from torch._export.serde import schema
from torch._export.serde.union import _Union

from pipeline._frontends.pytorch.archive import names, sizes, trees
from pipeline._frontends.pytorch.archive.members import NeedsCodeError

_Reader = Callable[[Any], Any]
# Of a node's metadata, only its place in the model is used. Some of the rest names objects to look up.
_KEPT_METADATA = ("stack_trace", "nn_module_stack", "torch_fn")

# By `Record.field`, or by the field of any record. `str` is for text that is only compared, or is quoted.
_STRING_RULES: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["name", "as_name", "forward_arg_names", "user_input_name"], names.identifier),
    **dict.fromkeys(["parameter_name", "buffer_name", "tensor_constant_name", "fqn"], names.attribute_path),
    **dict.fromkeys(["target", "as_operator"], names.operator),
    **dict.fromkeys(["class_fqn", "custom_obj_name"], names.refuse_object),
    **dict.fromkeys(["as_string", "as_strings", "metadata", "field_names", "path_name"], str),
    **dict.fromkeys(["torch_version", "verifiers"], str),
    "ConstantValue.as_string": names.quotable,
    "Device.type": lambda device: device if device == "meta" else "cpu",
    "expr_str": sizes.expression,
    "guards_code": sizes.guard,
    "in_spec": trees.input_tree,
    "out_spec": trees.output_tree,
}


def read_record(record: Any, document: Any) -> Any:
    readers = _field_readers(record)
    fields = {name: readers[name](value) for name, value in _typed(dict, document).items() if name in readers}
    if record is schema.Node:
        if any(named.arg.type in ("as_string", "as_strings") for named in fields["inputs"]):
            names.check_takes_text(fields["target"])
        fields["metadata"] = {key: text for key, text in fields["metadata"].items() if key in _KEPT_METADATA}
    elif record is schema.Device:
        fields["index"] = None
    elif record is schema.Graph:
        # The value of a constant input is pasted into a guard.
        for argument in (argument for argument in fields["inputs"] if argument.type == "as_string"):
            names.quotable(argument.value)
    return record.create(**fields) if issubclass(record, _Union) else record(**fields)


@cache
def _field_readers(record: type) -> dict[str, _Reader]:
    hints = typing.get_type_hints(record, vars(schema))
    return {
        field.name: _reader(hints[field.name], record, field.name) for field in dataclasses.fields(record)
    }


def _reader(hint: Any, record: type, field: str) -> _Reader:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        present = _reader(arguments[0], record, field)
        return lambda value: None if value is None else present(value)
    if origin is list:
        element = _reader(arguments[0], record, field)
        return lambda values: [element(value) for value in _typed(list, values)]
    if origin is dict:
        element = _reader(arguments[1], record, field)
        return lambda values: {key: element(value) for key, value in _typed(dict, values).items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return lambda document: read_record(hint, document)
    if hint is str:
        return _string_reader(f"{record.__name__}.{field}")
    if hint is float:
        # JSON has no infinity, so that is a string.
        return float
    return lambda value: _typed(int, value)


def _string_reader(place: str) -> _Reader:
    rule = _STRING_RULES.get(place) or _STRING_RULES.get(place.partition(".")[2])

    def read(text: Any) -> Any:
        if rule is None:
            raise NeedsCodeError(f"it has text in the unknown field {place}")
        return rule(_typed(str, text))

    return read


def _typed(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise NeedsCodeError(f"it has {value!r:.80} where PyTorch writes a value of type {kind.__name__}")
    return value
