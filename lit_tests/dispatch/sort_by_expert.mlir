// RUN: %backend --target amd --sort-by-expert %s | FileCheck %s

#chosen = affine_map<(p, n, k) -> (p)>
#input = affine_map<(p, n, k) -> (p, k)>
#result = affine_map<(p, n, k) -> (p, n)>
#product = {indexing_maps = [#input, #chosen, #result], iterator_types = ["parallel", "parallel", "reduction"]}

func.func private @expert(%x: tensor<100x8xf32>, %chosen: tensor<100xi32>, %stack: tensor<4x8x8xf32>) -> tensor<100x8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<100x8xf32>
  %y = linalg.generic #product ins(%x, %chosen : tensor<100x8xf32>, tensor<100xi32>) outs(%zeros : tensor<100x8xf32>) {
  ^bb0(%a: f32, %number: i32, %total: f32):
    %e = arith.index_cast %number : i32 to index
    %n = linalg.index 1 : index
    %k = linalg.index 2 : index
    %weight = tensor.extract %stack[%e, %n, %k] : tensor<4x8x8xf32>
    %product = arith.mulf %a, %weight : f32
    %sum = arith.addf %total, %product : f32
    linalg.yield %sum : f32
  } -> tensor<100x8xf32>
  return %y : tensor<100x8xf32>
}

// 100 pairs of 4 experts fill at most 7 blocks of 32 rows. One sort serves both layers, the activation is
// computed on the blocks, and only the last result goes back to the order of the pairs.
// CHECK-LABEL: func @two_layers(
// CHECK: cf.assert {{.*}} "an index is out of range for a size of 4"
// CHECK: tensor.scatter {{.*}} -> tensor<224xi32>
// CHECK: outs({{.*}} : tensor<7xindex>) {{.*}}pipeline.role = "experts"
// CHECK: %[[FIRST:.*]] = linalg.generic {{.*}} : tensor<7x32x8xf32>) {{.*}}pipeline.role = "contraction"
// CHECK-NOT: tensor.scatter
// CHECK: ins(%[[FIRST]] : tensor<7x32x8xf32>)
// CHECK-NEXT: ^bb0
// CHECK-NEXT: math.tanh
// CHECK: %[[SECOND:.*]] = linalg.generic {{.*}} : tensor<7x32x8xf32>) {{.*}}pipeline.role = "contraction"
// CHECK: %[[ROWS:.*]] = tensor.collapse_shape %[[SECOND]]
// CHECK: outs({{.*}} : tensor<100x8xf32>)
// CHECK: tensor.extract %[[ROWS]]
func.func @two_layers(%x: tensor<100x8xf32>, %chosen: tensor<100xi32>, %up: tensor<4x8x8xf32>,
                      %down: tensor<4x8x8xf32>) -> tensor<100x8xf32> {
  %wide = call @expert(%x, %chosen, %up) : (tensor<100x8xf32>, tensor<100xi32>, tensor<4x8x8xf32>) -> tensor<100x8xf32>
  %hidden = math.tanh %wide : tensor<100x8xf32>
  %y = call @expert(%hidden, %chosen, %down) : (tensor<100x8xf32>, tensor<100xi32>, tensor<4x8x8xf32>) -> tensor<100x8xf32>
  return %y : tensor<100x8xf32>
}

// Declined: with no more pairs than experts, few would share a block.
// CHECK-LABEL: func @few_pairs(
// CHECK-NOT: tensor.scatter
// CHECK: outs({{.*}} : tensor<4x1x8xf32>) {{.*}}pipeline.role = "contraction"
func.func @few_pairs(%x: tensor<4x8xf32>, %chosen: tensor<4xi32>, %stack: tensor<4x8x8xf32>) -> tensor<4x8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<4x8xf32>
  %y = linalg.generic #product ins(%x, %chosen : tensor<4x8xf32>, tensor<4xi32>) outs(%zeros : tensor<4x8xf32>) {
  ^bb0(%a: f32, %number: i32, %total: f32):
    %e = arith.index_cast %number : i32 to index
    %n = linalg.index 1 : index
    %k = linalg.index 2 : index
    %weight = tensor.extract %stack[%e, %n, %k] : tensor<4x8x8xf32>
    %product = arith.mulf %a, %weight : f32
    %sum = arith.addf %total, %product : f32
    linalg.yield %sum : f32
  } -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
