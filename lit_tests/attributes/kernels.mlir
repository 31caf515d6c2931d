// Attributes of dispatches and their ops are refused where they are wrong.
// RUN: pipeline opt --split-input-file --verify-diagnostics %s

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{expected one of "contraction", "operand"}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.role = "matmul"} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{a contraction takes two operands of rank 4}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.role = "contraction"} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{the op's role is not logits}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.heads = 2} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{it does not divide the 4 heads}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.role = "logits", pipeline.heads = 3} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{the op has no input of i32 at that position}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.role = "logits", pipeline.visible_keys = 0} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{the op must give a tensor of f16 and one of f32}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.split_halves} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{the op must take a tensor of f16 first}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.join_halves} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{extents are written as}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.extents = "s0"} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{its padded shape is [4, 8], and the tensor's is [4]}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.extents = "[s0 of 4] x 8"} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{a size that reaches 5 does not fit in 4}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.extents = "[s0 + 1 of 4]"} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{one string for each tensor, so 1 and not 2}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.extents = ["4", "4"]} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>, %y: tensor<4xf32>, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  // expected-error @+1 {{it must be one axis of the op's 8 steps}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x8xf32>) outs(%y : tensor<4xf32>) attrs = {pipeline.reduced_extent = "[s0 of 4]"} {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{'rows=two' is not a field}}
func.func @main() attributes {pipeline.config = "vector rows=two"} {
  return
}

// -----

// expected-error @+1 {{it gives rows twice}}
func.func @main() attributes {pipeline.config = "vector rows=1 rows=2"} {
  return
}

// -----

// expected-error @+1 {{2 variants need 1 pipeline.row_limits}}
func.func @main() attributes {pipeline.config = ["vector", "staged"]} {
  return
}

// -----

// expected-error @+1 {{the dispatch has no pipeline.rows}}
func.func @main() attributes {pipeline.config = ["vector", "staged"], pipeline.row_limits = [8]} {
  return
}

// -----

// expected-error @+1 {{each must be larger than the one before}}
func.func @main() attributes {pipeline.row_limits = [8, 1]} {
  return
}

// -----

// expected-error @+1 {{it has 2 items, and pipeline.config has 1}}
func.func @main() attributes {pipeline.config = "vector", pipeline.problem = ["a", "b"]} {
  return
}

// -----

// expected-error @+1 {{there is no spirv.module @kernel.0}}
func.func @main() attributes {pipeline.config = "vector", pipeline.shader = @kernel.0} {
  return
}

// -----

// expected-error @+1 {{it lacks workgroup}}
spirv.module Logical GLSL450 attributes {pipeline.launch = {grid = [1, 1, 1]}} {}

// -----

// expected-error @+1 {{there is no field size}}
spirv.module Logical GLSL450 attributes {pipeline.launch = {size = 64}} {}
