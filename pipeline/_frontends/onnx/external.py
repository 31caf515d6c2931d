"""Tensors whose data lies in a file beside the model."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnx import external_data_helper

from pipeline_errors import ModelError


def external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    tensors = [*_graph_tensors(model.graph)]
    for function in model.functions:
        attributes = [*function.attribute_proto, *(x for node in function.node for x in node.attribute)]
        tensors += [tensor for attribute in attributes for tensor in _attribute_tensors(attribute)]
    return filter(external_data_helper.uses_external_data, tensors)


def location_of(tensor: onnx.TensorProto) -> Path:
    return Path({entry.key: entry.value for entry in tensor.external_data}.get("location", ""))


def data_file(tensor: onnx.TensorProto, model: Path | None) -> Path:
    """onnx's own reader refuses symbolic links, which are how the Hugging Face cache holds every file.

    So a link may lead to the folder that the model's own link leads to, but a model reads no file elsewhere.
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


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        for attribute in node.attribute:
            yield from _attribute_tensors(attribute)


def _attribute_tensors(attribute: onnx.AttributeProto) -> Iterator[onnx.TensorProto]:
    yield from (attribute.t, *attribute.tensors)
    for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors):
        yield from (sparse.values, sparse.indices)
    for graph in (attribute.g, *attribute.graphs):
        yield from _graph_tensors(graph)
