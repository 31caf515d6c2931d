// RUN: %backend --normalize %s | FileCheck %s

// A named op and arithmetic on whole tensors become generics, and the callee is inlined.
// CHECK-LABEL: func @generics(
// CHECK-NOT: call
// CHECK: linalg.generic {{.*}}["parallel", "parallel", "reduction"]
// CHECK: linalg.generic
// CHECK: math.exp %{{.*}} : f32
// CHECK-NOT: func private
func.func @generics(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %c: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<2x3xf32>, tensor<3x4xf32>) outs(%c : tensor<2x4xf32>) -> tensor<2x4xf32>
  %1 = call @exp(%0) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}
func.func private @exp(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = math.exp %x : tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// -----

// A static slice is a view, and stays. One at a computed offset becomes a gather, whose index is checked.
// CHECK-LABEL: func @slices(
// CHECK-SAME: %[[X:[^:]*]]: tensor<8xf32>
// CHECK: tensor.extract_slice %[[X]][1] [2] [1]
// CHECK-NOT: tensor.extract_slice
// CHECK: linalg.generic
// CHECK: tensor.extract %[[X]]
func.func @slices(%x: tensor<8xf32>, %at: tensor<i32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %fixed = tensor.extract_slice %x[1] [2] [1] : tensor<8xf32> to tensor<2xf32>
  %0 = tensor.extract %at[] : tensor<i32>
  %start = arith.index_cast %0 : i32 to index
  %moving = tensor.extract_slice %x[%start] [2] [1] : tensor<8xf32> to tensor<2xf32>
  return %fixed, %moving : tensor<2xf32>, tensor<2xf32>
}

// -----

// It refuses every cause at once.
func.func @refused(%x: tensor<4xf32>, %y: tensor<8xf32>, %square: tensor<4x4xf32>, %step: tensor<i32>)
    -> (tensor<8xf32>, tensor<4x4xf32>) {
  %0 = tensor.extract %step[] : tensor<i32>
  %stride = arith.index_cast %0 : i32 to index
  // expected-error @below {{tensor.insert_slice has strides that are not constant}}
  %strided = tensor.insert_slice %x into %y[0] [4] [%stride] : tensor<4xf32> into tensor<8xf32>
  // expected-error @below {{linalg.generic has an output map that is not a permutation of its parallel loops}}
  %diagonal = linalg.generic {
      indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%square : tensor<4x4xf32>) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> tensor<4x4xf32>
  return %strided, %diagonal : tensor<8xf32>, tensor<4x4xf32>
}
