"""Small programs for tests of the command line and the API."""

from pathlib import Path

from support.tools import ROOT

DEMO = ROOT / "examples/demo.mlir"

# Two entry points that share a running total.
TOTAL = """
func.func @add(%x: tensor<2xf32> {pipeline.name = "x"},
    %total: tensor<2xf32> {pipeline.state = "total", pipeline.initial = dense<[10.0, 20.0]> : tensor<2xf32>})
    -> (tensor<2xf32> {pipeline.state = "total"}, tensor<2xf32> {pipeline.name = "sum"}) {
  %sum = arith.addf %x, %total : tensor<2xf32>
  return %sum, %sum : tensor<2xf32>, tensor<2xf32>
}
func.func @read(%total: tensor<2xf32>
    {pipeline.state = "total", pipeline.initial = dense<[10.0, 20.0]> : tensor<2xf32>}) -> tensor<2xf32> {
  return %total : tensor<2xf32>
}"""

SUBTRACT = """
func.func @main(%a: tensor<?xf32> {pipeline.name = "a"}, %b: tensor<?xf32> {pipeline.name = "b"})
    -> (tensor<?xf32> {pipeline.name = "file"}) {
  %c = arith.subf %a, %b : tensor<?xf32>
  return %c : tensor<?xf32>
}"""

GATHER = """
func.func @main(%table: tensor<3xf32>, %at: tensor<5xi64>) -> tensor<5xf32> {
  %empty = tensor.empty() : tensor<5xf32>
  %rows = linalg.map ins(%at : tensor<5xi64>) outs(%empty : tensor<5xf32>) (%i: i64, %_: f32) {
    %index = arith.index_cast %i : i64 to index
    %row = tensor.extract %table[%index] : tensor<3xf32>
    linalg.yield %row : f32
  }
  return %rows : tensor<5xf32>
}"""

SCATTER = """
func.func @main(%new: tensor<2x3xf32>, %old: tensor<5x3xf32>, %at: tensor<2x1xi64>) -> tensor<5x3xf32> {
  %y = tensor.scatter %new into %old[%at] scatter_dims([0]) unique
    : (tensor<2x3xf32>, tensor<5x3xf32>, tensor<2x1xi64>) -> tensor<5x3xf32>
  return %y : tensor<5x3xf32>
}"""


def identity(type):
    return f"func.func @main(%x: {type}) -> {type} {{\n  return %x : {type}\n}}"


def saved(text, name="model.mlir"):
    """Writes a program to the working directory."""
    Path(name).write_text(text)
    return Path(name)
