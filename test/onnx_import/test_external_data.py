"""A model reads only the files in its own folder."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import pipeline
from onnx_import.graphs import Graph

WEIGHTS = np.float32([1, 2, 3, 4])


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "model" / "model.onnx").parent.mkdir()
    graph = Graph()
    proto = graph.model(graph.Add(graph.input(WEIGHTS), WEIGHTS))
    onnx.save(proto, path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def move_behind_a_link(path, folder):
    folder.mkdir(exist_ok=True)
    path.symlink_to(Path(os.path.relpath(path.rename(folder / f"blob of {path.name}"), path.parent)))


def test_a_link_may_lead_only_where_the_models_own_does(model, tmp_path):
    move_behind_a_link(model.with_name("data"), tmp_path / "blobs")
    with pytest.raises(pipeline.ModelError, match="data is a link that leads outside the model's folder"):
        pipeline.lower(model, "imported")
    # As in Hugging Face's cache.
    move_behind_a_link(model, tmp_path / "blobs")
    np.testing.assert_array_equal(pipeline.load(model, "reference")(WEIGHTS), 2 * WEIGHTS)


def test_a_pipe_is_not_waited_for(model):
    model.with_name("data").unlink()
    os.mkfifo(model.with_name("data"))
    with pytest.raises(pipeline.ModelError, match="not a regular file"):
        pipeline.lower(model, "imported")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "{folder}/data", "outside"),
        ("offset", "-4", "cannot read"),
        ("length", "-1", "cannot read"),
    ],
)
def test_a_wrong_place_is_refused(key, value, message, model):
    proto = onnx.load(model, load_external_data=False)
    (entry,) = (entry for entry in proto.graph.initializer[0].external_data if entry.key == key)
    entry.value = value.format(folder=model.parent)
    model.write_bytes(proto.SerializeToString())
    with pytest.raises(pipeline.ModelError, match=message):
        pipeline.lower(model, "imported")
