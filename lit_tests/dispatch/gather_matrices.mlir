// RUN: %backend --target portable --gather-matrices %s | FileCheck %s

#weights = affine_map<(t, s, n, k) -> (t, s, n, k)>
#chosen = affine_map<(t, s, n, k) -> (t, s)>
#input = affine_map<(t, s, n, k) -> (t, k)>
#result = affine_map<(t, s, n, k) -> (t, s, n)>

// Three tokens pick two matrices each, so there are six pairs. Codes and scales are gathered, and then decoded.
// CHECK-LABEL: func @decoded_stack(
// CHECK: %[[INDEX:.*]] = linalg.generic {{.*}} outs({{.*}} : tensor<6xindex>)
// CHECK-DAG: %[[CODES:.*]] = linalg.generic {{.*}} ins(%[[INDEX]] : {{.*}} outs({{.*}} : tensor<6x8x16xi8>)
// CHECK-DAG: %[[SCALES:.*]] = linalg.generic {{.*}} ins(%[[INDEX]] : {{.*}} outs({{.*}} : tensor<6x8x2xf32>)
// CHECK: linalg.generic {{.*}} ins(%[[SCALES]], %[[CODES]] : {{.*}} outs({{.*}} : tensor<6x8x1x16xf32>)
// CHECK-NOT: tensor.extract
// CHECK: outs({{.*}} : tensor<6x1x8xf32>) {{.*}}pipeline.role = "contraction"
func.func @decoded_stack(%x: tensor<3x16xf32>, %chosen: tensor<3x2xi32>, %codes: tensor<4x8x16xi8>,
                         %scales: tensor<4x8x2xf32>) -> tensor<3x2x8xf32> {
  %empty = tensor.empty() : tensor<3x2x8x16xf32>
  %weights = linalg.generic {indexing_maps = [#chosen, #weights], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%chosen : tensor<3x2xi32>) outs(%empty : tensor<3x2x8x16xf32>) {
  ^bb0(%number: i32, %out: f32):
    %e = arith.index_cast %number : i32 to index
    %n = linalg.index 2 : index
    %k = linalg.index 3 : index
    %group = affine.apply affine_map<(k) -> (k floordiv 8)>(%k)
    %code = tensor.extract %codes[%e, %n, %k] : tensor<4x8x16xi8>
    %scale = tensor.extract %scales[%e, %n, %group] : tensor<4x8x2xf32>
    %float = arith.sitofp %code : i8 to f32
    %weight = arith.mulf %float, %scale : f32
    linalg.yield %weight : f32
  } -> tensor<3x2x8x16xf32>
  %zeros = arith.constant dense<0.0> : tensor<3x2x8xf32>
  %y = linalg.generic {indexing_maps = [#input, #weights, #result], iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      ins(%x, %weights : tensor<3x16xf32>, tensor<3x2x8x16xf32>) outs(%zeros : tensor<3x2x8xf32>) {
  ^bb0(%a: f32, %w: f32, %total: f32):
    %product = arith.mulf %a, %w : f32
    %sum = arith.addf %total, %product : f32
    linalg.yield %sum : f32
  } -> tensor<3x2x8xf32>
  return %y : tensor<3x2x8xf32>
}

// Declined: the two factors of a weight are picked by different indices.
// CHECK-LABEL: func @two_indices(
// CHECK-NOT: xindex>
// CHECK: outs({{.*}} : tensor<3x1x16xf32>) {{.*}}pipeline.role = "contraction"
func.func @two_indices(%x: tensor<3x16xf32>, %first: tensor<3x2xi32>, %second: tensor<3x2xi32>,
                       %stack: tensor<4x8x16xf32>) -> tensor<3x2x8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<3x2x8xf32>
  %y = linalg.generic {indexing_maps = [#input, #chosen, #chosen, #result], iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      ins(%x, %first, %second : tensor<3x16xf32>, tensor<3x2xi32>, tensor<3x2xi32>) outs(%zeros : tensor<3x2x8xf32>) {
  ^bb0(%a: f32, %one: i32, %other: i32, %total: f32):
    %e = arith.index_cast %one : i32 to index
    %f = arith.index_cast %other : i32 to index
    %n = linalg.index 2 : index
    %k = linalg.index 3 : index
    %code = tensor.extract %stack[%e, %n, %k] : tensor<4x8x16xf32>
    %scale = tensor.extract %stack[%f, %n, %k] : tensor<4x8x16xf32>
    %weight = arith.mulf %code, %scale : f32
    %product = arith.mulf %a, %weight : f32
    %sum = arith.addf %total, %product : f32
    linalg.yield %sum : f32
  } -> tensor<3x2x8xf32>
  return %y : tensor<3x2x8xf32>
}
