// RUN: pipeline opt --expand-scatter %s | FileCheck %s --implicit-check-not=tensor.scatter

// CHECK-LABEL: @rows
// CHECK: scf.for
// CHECK: %[[ROW:.*]] = arith.minui
// CHECK: tensor.insert_slice %{{.*}} into %{{.*}}[%[[ROW]], 0] [1, 5] [1, 1]
func.func @rows(%rows: tensor<2x5xf32>, %table: tensor<4x5xf32>, %at: tensor<2x1xi32>) -> tensor<4x5xf32> {
  %0 = tensor.scatter %rows into %table[%at] scatter_dims([0]) unique
      : (tensor<2x5xf32>, tensor<4x5xf32>, tensor<2x1xi32>) -> tensor<4x5xf32>
  return %0 : tensor<4x5xf32>
}
