// RUN: %backend --plan-memory %s | FileCheck %s

!t = tensor<16x16xf32>

// Five tensors of 1,024 bytes take 3,072: each result reuses the place of one that nothing will read again.
// The input is never overwritten.
// CHECK: pipeline.allocations = ["arena0: 3072"]
// CHECK-LABEL: func @chain(
// CHECK-SAME: pipeline.placement = "arena0+0"
// CHECK-NEXT: call {{.*}}pipeline.placement = "arena0+1024
// CHECK-NEXT: call {{.*}}pipeline.placement = "arena0+2048
// CHECK-NEXT: call {{.*}}pipeline.placement = "arena0+1024
// CHECK-NEXT: call {{.*}}pipeline.placement = "arena0+2048
func.func @chain(%x: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %0 = linalg.matmul ins(%x, %x : !t, !t) outs(%zeros : !t) -> !t
  %1 = linalg.matmul ins(%0, %x : !t, !t) outs(%zeros : !t) -> !t
  %2 = linalg.matmul ins(%1, %x : !t, !t) outs(%zeros : !t) -> !t
  %3 = linalg.matmul ins(%2, %x : !t, !t) outs(%zeros : !t) -> !t
  return %3 : !t
}

// -----

// Entry points share equal weights, and an update of state is made in place.
// CHECK-LABEL: func @first(
// CHECK-SAME: pipeline.placement = "[[STATE:state.\+0]]"
// CHECK-NEXT: arith.constant {pipeline.placement = "[[WEIGHTS:weights.\+0]]"}
// CHECK-NEXT: call {{.*}}pipeline.placement = "[[STATE]]"
// CHECK-LABEL: func @second(
// CHECK-NEXT: arith.constant {pipeline.placement = "[[WEIGHTS]]"}
func.func @first(%old: tensor<4xf32> {pipeline.state = "cache"}) -> (tensor<4xf32> {pipeline.state = "cache"}) {
  %weights = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %new = tensor.insert_slice %weights into %old[1] [2] [1] : tensor<2xf32> into tensor<4xf32>
  return %new : tensor<4xf32>
}
func.func @second(%x: tensor<2xf32>) -> tensor<2xf32> {
  %weights = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %y = arith.mulf %x, %weights : tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// An input that no binding covers has an allocation of its own.
// CHECK: pipeline.allocations = ["arena0: 2048", "arena1: 16"]
module attributes {pipeline.target = {name = "portable", max_buffer_bytes = 1024}} {
  func.func @too_large(%x: tensor<512xf32>) -> tensor<1xf32> {
    %first = tensor.extract_slice %x[0] [1] [1] : tensor<512xf32> to tensor<1xf32>
    return %first : tensor<1xf32>
  }
}
