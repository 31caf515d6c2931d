// RUN: %backend --fuse %s | FileCheck %s

!t = tensor<64x64xf32>

// A contraction takes in the ops that follow it, as its epilogue.
// CHECK-LABEL: func @epilogue(
// CHECK-NEXT: call @[[LINEAR:[a-z_0-9]+]](
// CHECK-NEXT: return
// CHECK: func private @[[LINEAR]](
// CHECK: "contraction"
// CHECK: math.tanh
func.func @epilogue(%x: !t, %w: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %product = linalg.matmul ins(%x, %w : !t, !t) outs(%zeros : !t) -> !t
  %y = math.tanh %product : !t
  return %y : !t
}

// -----

!t = tensor<64x64xf32>

// Declined: the linear reads each input 64 times, so the exponentials are stored and not computed again.
// CHECK-LABEL: func @costly_producer(
// CHECK-NEXT: %[[STORED:.*]] = call @[[EXP:[a-z_0-9]+]](
// CHECK-NEXT: call @{{.*}}(%[[STORED]],
// CHECK: func private @[[EXP]](
// CHECK-NOT: "contraction"
// CHECK: math.exp
// CHECK: return
func.func @costly_producer(%x: !t, %w: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %hidden = math.exp %x : !t
  %y = linalg.matmul ins(%hidden, %w : !t, !t) outs(%zeros : !t) -> !t
  return %y : !t
}

// -----

!t = tensor<64x64xf32>

// Two linears of one input share a dispatch. It writes straight into the concat, which costs none.
// CHECK-LABEL: func @shared_input(
// CHECK-NEXT: %[[BOTH:.*]]:2 = call
// CHECK-NEXT: tensor.concat dim(1) %[[BOTH]]#0, %[[BOTH]]#1
// CHECK-NEXT: return
func.func @shared_input(%x: !t, %v: !t, %w: !t) -> tensor<64x128xf32> {
  %zeros = arith.constant dense<0.0> : !t
  %first = linalg.matmul ins(%x, %v : !t, !t) outs(%zeros : !t) -> !t
  %second = linalg.matmul ins(%x, %w : !t, !t) outs(%zeros : !t) -> !t
  %left = math.tanh %first : !t
  %right = math.exp %second : !t
  %y = tensor.concat dim(1) %left, %right : (!t, !t) -> tensor<64x128xf32>
  return %y : tensor<64x128xf32>
}

// -----

!t = tensor<64x64xf32>

// The four loops of a softmax need only the row at hand, and are one dispatch.
// CHECK-LABEL: func @rows(
// CHECK-NEXT: call
// CHECK-NEXT: return
func.func @rows(%x: !t) -> !t {
  %y = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %y : !t
}

// -----

!x = tensor<1x16x4096xf32>
!w = tensor<16x16x3xf32>
!y = tensor<1x16x4094xf32>
!z = tensor<1x16x4092xf32>

// A result is needed as it is, and under an activation by the next convolution. One epilogue stores both.
// CHECK-LABEL: func @activation_for_a_window(
// CHECK-NEXT: %[[BOTH:.*]]:2 = call
// CHECK-NEXT: call @{{.*}}%[[BOTH]]#1
// CHECK-NEXT: return
func.func @activation_for_a_window(%x: !x, %w: !w) -> (!y, !z) {
  %zeros = arith.constant dense<0.0> : !y
  %fewer = arith.constant dense<0.0> : !z
  %y = linalg.conv_1d_ncw_fcw ins(%x, %w : !x, !w) outs(%zeros : !y) -> !y
  %active = math.tanh %y : !y
  %z = linalg.conv_1d_ncw_fcw ins(%active, %w : !y, !w) outs(%fewer : !z) -> !z
  return %y, %z : !y, !z
}
