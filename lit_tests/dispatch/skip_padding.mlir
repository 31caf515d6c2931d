// RUN: pipeline compile %s --shape x=1..8x4 --target portable --emit share-scales \
// RUN:   | pipeline opt --skip-padding | FileCheck %s

// The tensor has 8 rows, and a call only s0. The dispatch is handed the sizes, and computes those rows.
// CHECK-LABEL: func @main(
// CHECK-SAME: %[[X:[^:]*]]: tensor<8x4xf32>{{.*}}%[[FIXED:[^:]*]]: tensor<5xf32>{{.*}}%[[SIZES:[^:]*]]: tensor<1xi32>
// CHECK-NEXT: call @[[RANGED:[a-z_0-9]+]](%[[X]], %[[SIZES]])

// Declined: this one's work does not depend on the sizes.
// CHECK-NEXT: call @[[WHOLE:[a-z_0-9]+]](%[[FIXED]])

// CHECK: func private @[[RANGED]](%{{.*}}: tensor<8x4xf32> {pipeline.extents = "[s0 of 8] x 4"}
// CHECK: linalg.generic {{.*}}{pipeline.extents = "[s0 of 8] x 4"}
// CHECK: func private @[[WHOLE]](
// CHECK-NOT: pipeline.extents
func.func @main(%x: tensor<?x4xf32>, %fixed: tensor<5xf32>) -> (tensor<?x4xf32>, tensor<5xf32>) {
  %y = math.exp %x : tensor<?x4xf32>
  %z = math.exp %fixed : tensor<5xf32>
  return %y, %z : tensor<?x4xf32>, tensor<5xf32>
}
