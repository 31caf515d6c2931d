// RUN: %backend --target amd --share-scales %s | FileCheck %s

// The dispatches differ in a multiplier and a zero point. That the first's zero point equals its shift is
// chance, and the shift stays in the code.
// CHECK-LABEL: func @main(
// CHECK: arith.constant dense<[1500000000, 4, 0, 1]> : tensor<4xi32>
// CHECK: arith.constant dense<[1700000000, -9, 0, 1]> : tensor<4xi32>
// CHECK: func private @first(%{{.*}}: tensor<4xi32>, %[[TABLE:.*]]: tensor<4xi32>)
// CHECK: %[[WORD:.*]] = tensor.extract %[[TABLE]]
// CHECK-NEXT: arith.extsi %[[WORD]] : i32 to i64
// CHECK: %[[SHIFT:.*]] = arith.constant 4 : i32
// CHECK: arith.shrsi %{{.*}}, %[[SHIFT]] : i32

!t = tensor<4xi32>
#elementwise = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
module attributes {pipeline.after = "fuse"} {
  func.func @main(%x: !t) -> !t {
    %0 = call @first(%x) : (!t) -> !t
    %1 = call @second(%0) : (!t) -> !t
    return %1 : !t
  }
  func.func private @first(%x: !t) -> !t {
    %multiplier = arith.constant 1500000000 : i64
    %c32 = arith.constant 32 : i64
    %c4 = arith.constant 4 : i32
    %empty = tensor.empty() : !t
    %y = linalg.generic #elementwise ins(%x : !t) outs(%empty : !t) {
    ^bb0(%sum: i32, %old: i32):
      %wide = arith.extsi %sum : i32 to i64
      %product = arith.muli %wide, %multiplier : i64
      %high = arith.shrsi %product, %c32 : i64
      %word = arith.trunci %high : i64 to i32
      %steps = arith.shrsi %word, %c4 : i32
      %code = arith.addi %steps, %c4 : i32
      linalg.yield %code : i32
    } -> !t
    return %y : !t
  }
  func.func private @second(%x: !t) -> !t {
    %multiplier = arith.constant 1700000000 : i64
    %c32 = arith.constant 32 : i64
    %c4 = arith.constant 4 : i32
    %zero = arith.constant -9 : i32
    %empty = tensor.empty() : !t
    %y = linalg.generic #elementwise ins(%x : !t) outs(%empty : !t) {
    ^bb0(%sum: i32, %old: i32):
      %wide = arith.extsi %sum : i32 to i64
      %product = arith.muli %wide, %multiplier : i64
      %high = arith.shrsi %product, %c32 : i64
      %word = arith.trunci %high : i64 to i32
      %steps = arith.shrsi %word, %c4 : i32
      %code = arith.addi %steps, %zero : i32
      linalg.yield %code : i32
    } -> !t
    return %y : !t
  }
}
