// RUN: pipeline opt --quantize-model="scheme=w8a8" --split-input-file %s | FileCheck %s

// Both linears read one set of codes, with a scale for each 32 of a row.
// CHECK-LABEL: func @shared(
// CHECK: arith.maxsi
// CHECK: -> tensor<?x1x32xi8>
// CHECK: %[[X:.*]] = tensor.collapse_shape {{.*}} tensor<?x1x32xf32> into tensor<?x32xf32>
// CHECK: linalg.matmul ins(%[[X]],
// CHECK-NOT: arith.maxsi
// CHECK: linalg.matmul ins(%[[X]],
!x = tensor<?x32xf32>
!y = tensor<?x2xf32>
!w = tensor<32x2xf32>
func.func @shared(%x: !x, %zeros: !y) -> !y {
  %w = arith.constant dense<[
    [-3.0, 0.0], [-2.0, 2.0], [-1.0, 4.0], [0.0, 1.0], [1.0, 3.0], [2.0, 0.0], [3.0, 2.0], [-3.0, 4.0],
    [0.0, 1.0], [1.0, 3.0], [2.0, 0.0], [3.0, 2.0], [-3.0, 4.0], [-2.0, 1.0], [-1.0, 3.0], [0.0, 0.0],
    [3.0, 2.0], [-3.0, 4.0], [-2.0, 1.0], [-1.0, 3.0], [0.0, 0.0], [1.0, 2.0], [2.0, 4.0], [3.0, 1.0],
    [-1.0, 3.0], [0.0, 0.0], [1.0, 2.0], [2.0, 4.0], [3.0, 1.0], [-3.0, 3.0], [-2.0, 0.0], [-1.0, 2.0]]> : !w
  %0 = linalg.matmul ins(%x, %w : !x, !w) outs(%zeros : !y) -> !y
  %1 = linalg.matmul ins(%x, %w : !x, !w) outs(%0 : !y) -> !y
  return %1 : !y
}

// -----

// Rows that are no whole blocks get a scale and a zero point each.
// CHECK-LABEL: func @short(
// CHECK: arith.minimumf
// CHECK: ins({{.*}} : tensor<?x3xi8>, tensor<?xf32>, tensor<?xi8>)
// CHECK: linalg.matmul
func.func @short(%x: tensor<?x3xf32>, %zeros: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, -4.0], [5.0, 6.0]]> : tensor<3x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x3xf32>, tensor<3x2xf32>) outs(%zeros : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
