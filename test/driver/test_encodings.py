"""Names that are not UTF-8, of files and inside them."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from torch_mlir import ir

import pipeline
from onnx_import.graphs import Graph, floats
from support.command import command

TEXT = b"""func.func @mainQ(%x: tensor<2xf32> {pipeline.name = "inputQ", my.keyQ}) -> tensor<2xf32> {
  %y = arith.addf %x, %x : tensor<2xf32> loc("nodeQ"("fileQ":1:2))
  return %y : tensor<2xf32>
}"""


def bytecode(text):
    stream = io.BytesIO()
    ir.Module.parse(text, ir.Context()).operation.write_bytecode(stream)
    return stream.getvalue()


def doubling():
    graph = Graph()
    x = graph.input(floats(2), "inputQ")
    return graph.model(graph.Add(x, x, name="nodeQ")).SerializeToString()


@pytest.mark.parametrize("name", [b"mainQ", b"inputQ", b"keyQ", b"nodeQ", b"fileQ"])
def test_a_name_in_mlir_is_refused(name):
    Path("model.mlirbc").write_bytes(bytecode(TEXT).replace(name, name[:-1] + b"\xe9"))
    for verb in ("compile", "opt"):
        command(verb, "model.mlirbc").refused("model.mlirbc", "not UTF-8")


def test_so_is_a_dialects():
    Path("model.mlirbc").write_bytes(bytecode(TEXT).replace(b"arith", b"arit\xe9"))
    for verb in ("compile", "opt"):
        command(verb, "model.mlirbc").refused("model.mlirbc")


def test_a_fault_at_such_a_location_is_reported():
    Path("model.mlir").write_bytes(TEXT.replace(b"fileQ", b"caf\xe9").replace(b"addf", b"addi"))
    command("compile", "model.mlir").refused("arith.addi")


def test_names_in_utf8_and_escaped_backslashes_are_kept():
    Path("model.mlir").write_bytes(TEXT.replace(b"inputQ", "é入\\\\E9".encode()))
    assert pipeline.load("model.mlir", "reference")(**{"é入\\E9": np.float32([1, 2])}).tolist() == [2, 4]


def test_a_name_in_onnx_is_spelled_with_escapes():
    Path("model.onnx").write_bytes(doubling().replace(b"Q", b"\xe9"))
    assert pipeline.load("model.onnx", "reference")(**{"input\\xe9": np.float32([1, 2])}).tolist() == [2, 4]


@pytest.mark.parametrize("suffix", [".mlir", ".mlirbc", ".onnx"])
def test_a_latin_1_file_name(suffix):
    path = Path(os.fsdecode(b"caf\xe9") + suffix)
    path.write_bytes({".mlir": TEXT, ".mlirbc": bytecode(TEXT), ".onnx": doubling()}[suffix])
    command("compile", path, "--target", "portable").succeeded()
    assert "inputQ" in command("inspect", path.with_suffix(".vkm")).succeeded()
