// RUN: %backend --target amd --share-scales %s | FileCheck %s
// RUN: %backend --target portable --share-scales %s | FileCheck %s --check-prefix=PORTABLE

// The two dispatches differ in one scale. Each now reads that from a table, so one shader serves both.
// CHECK-LABEL: func @main(
// CHECK: %[[FIRST:.*]] = arith.constant dense<[3.000000e+00, {{.*}}]> : tensor<3xf32>
// CHECK-NEXT: call @first(%{{.*}}, %[[FIRST]])
// CHECK: %[[SECOND:.*]] = arith.constant dense<[5.000000e+00, {{.*}}]> : tensor<3xf32>
// CHECK-NEXT: call @second(%{{.*}}, %[[SECOND]])
// CHECK: func private @first(%{{.*}}: tensor<4xf32>, %[[TABLE:.*]]: tensor<3xf32>)
// Both are whole numbers that fit a byte, as zero points are, and the dispatch says so.
// CHECK: %[[NUMBER:.*]] = tensor.extract %[[TABLE]]
// CHECK-NEXT: %[[BYTE:.*]] = arith.fptosi %[[NUMBER]] : f32 to i8
// CHECK-NEXT: arith.sitofp %[[BYTE]]

// Declined: with four bindings, there is none to spare for a table.
// PORTABLE-NOT: tensor<3xf32>
// PORTABLE: arith.constant 3.0
// PORTABLE: arith.constant 5.0

!t = tensor<4xf32>
#elementwise = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
module attributes {pipeline.after = "fuse"} {
  func.func @main(%x: !t) -> !t {
    %0 = call @first(%x) : (!t) -> !t
    %1 = call @second(%0) : (!t) -> !t
    return %1 : !t
  }
  func.func private @first(%x: !t) -> !t {
    %scale = arith.constant 3.0 : f32
    %empty = tensor.empty() : !t
    %y = linalg.generic #elementwise ins(%x : !t) outs(%empty : !t) {
    ^bb0(%element: f32, %old: f32):
      %scaled = arith.mulf %element, %scale : f32
      linalg.yield %scaled : f32
    } -> !t
    return %y : !t
  }
  func.func private @second(%x: !t) -> !t {
    %scale = arith.constant 5.0 : f32
    %empty = tensor.empty() : !t
    %y = linalg.generic #elementwise ins(%x : !t) outs(%empty : !t) {
    ^bb0(%element: f32, %old: f32):
      %scaled = arith.mulf %element, %scale : f32
      linalg.yield %scaled : f32
    } -> !t
    return %y : !t
  }
}
