"""Tensors whose data lies in a file beside the model."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from onnx import external_data_helper

from pipeline_errors import ModelError


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = (message for message, _ in nested_messages(model) if isinstance(message, onnx.TensorProto))
    return list(filter(external_data_helper.uses_external_data, tensors))


def nested_messages(root: Message) -> Iterator[tuple[Message, list[tuple[FieldDescriptor, Any]]]]:
    """Each message, with the fields that it sets. A tensor's data is left out, to avoid copying it."""
    pending = [root]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            fields = [
                (message.DESCRIPTOR.fields_by_name[x], getattr(message, x)) for x in ("name", "external_data")
            ]
        else:
            fields = message.ListFields()
        yield message, fields
        for field, value in fields:
            if field.message_type:
                pending += [value] if isinstance(value, Message) else value


def location_of(tensor: onnx.TensorProto) -> Path:
    return Path({entry.key: entry.value for entry in tensor.external_data}.get("location", ""))


def data_file(tensor: onnx.TensorProto, model: Path | None) -> Path:
    """onnx's own reader refuses symbolic links, which are how the Hugging Face cache holds every file.

    Here a link may resolve into the model's folder, or into the folder of the model's own target. Anywhere
    else is refused, so that a model cannot read the user's other files.
    """
    if model is None:
        raise ModelError(f"the data of '{tensor.name}' is in an external file: give the model's path")
    location = location_of(tensor)
    path = model.parent / location
    with reading(tensor):
        if location.is_absolute() or ".." in location.parts:
            raise ValueError(f"{location} is outside the model's folder")
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError(f"{path} is not a regular file")
        if not any(map(path.resolve().is_relative_to, (model.parent.resolve(), model.resolve().parent))):
            raise ValueError(f"{path} is a link that leads outside the model's folder. Copy the file there")
    return path


def read_external(tensor: onnx.TensorProto, model: Path | None) -> bytes:
    path = data_file(tensor, model)
    with reading(tensor), path.open("rb") as file:
        place = external_data_helper.ExternalDataInfo(tensor)
        available = path.stat().st_size - file.seek(place.offset or 0)
        if available < (place.length or 0):
            raise ValueError(f"{path} is truncated")
        return file.read(available if place.length is None else place.length)


@contextmanager
def reading(tensor: onnx.TensorProto) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"cannot read the data of '{tensor.name}': {error}") from None
