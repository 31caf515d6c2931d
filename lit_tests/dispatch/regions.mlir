// RUN: %backend --target portable --normalize %s | FileCheck %s

// The step's number becomes a carried tensor, the constant moves in, and what nothing reads is not carried.
// CHECK-LABEL: func.func @counted
// CHECK:         scf.for %{{.*}} = %c0{{.*}} to %c3{{.*}} step %c1{{.*}} -> (tensor<f32>, tensor<i32>)
// CHECK-NEXT:      func.call @counted.loop_0
// CHECK:       func.func private @counted.loop_0(
// CHECK-SAME:      tensor<f32> {pipeline.state = "carried0"}, %{{.*}}: tensor<i32> {pipeline.state = "carried1"})
// CHECK-SAME:      attributes {pipeline.region}
// CHECK:         arith.constant dense<[1.0
func.func @counted(%x: tensor<f32>) -> tensor<f32> {
  %table = arith.constant dense<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]> : tensor<6xf32>
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c6 = arith.constant 6 : index
  %r:2 = scf.for %i = %c0 to %c6 step %c2 iter_args(%total = %x, %unread = %x) -> (tensor<f32>, tensor<f32>) {
    %element = tensor.extract %table[%i] : tensor<6xf32>
    %term = tensor.splat %element : tensor<f32>
    %next = arith.addf %total, %term : tensor<f32>
    %other = arith.mulf %unread, %next : tensor<f32>
    scf.yield %next, %other : tensor<f32>, tensor<f32>
  }
  return %r#0 : tensor<f32>
}

// -----

// The test runs before the loop and at the end of each step, into a word that the host reads.
// CHECK-LABEL: func.func @halving
// CHECK:         %[[WORD:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<i32>)
// CHECK:         scf.while (%[[GOING:.*]] = %[[WORD]], %{{.*}} = %arg0)
// CHECK-NEXT:      tensor.extract %[[GOING]][]
// CHECK:           func.call @halving.loop_0
// CHECK:       func.func private @halving.loop_0
// CHECK:         arith.mulf
// CHECK:         arith.cmpf ogt
func.func @halving(%x: tensor<f32>) -> tensor<f32> {
  %one = arith.constant 1.0 : f32
  %half = arith.constant dense<0.5> : tensor<f32>
  %r = scf.while (%now = %x) : (tensor<f32>) -> tensor<f32> {
    %value = tensor.extract %now[] : tensor<f32>
    %is_large = arith.cmpf ogt, %value, %one : f32
    scf.condition(%is_large) %now : tensor<f32>
  } do {
  ^body(%now: tensor<f32>):
    %next = arith.mulf %now, %half : tensor<f32>
    scf.yield %next : tensor<f32>
  }
  return %r : tensor<f32>
}

// -----

// A branch on a size needs no word.
// CHECK-LABEL: func.func @on_a_size
// CHECK-NOT:     linalg.generic
// CHECK:         scf.if
// CHECK-NEXT:      func.call @on_a_size.then_0(%arg0, %arg1)
// CHECK:           func.call @on_a_size.else_0(%arg0, %arg1)
func.func @on_a_size(%x: tensor<8xf32> {pipeline.shape = ["s0"]},
                     %sizes: tensor<1xi32> {pipeline.sizes = [["n", 1, 8]]}) -> tensor<8xf32> {
  %c0 = arith.constant 0 : index
  %four = arith.constant 4 : i32
  %n = tensor.extract %sizes[%c0] : tensor<1xi32>
  %is_long = arith.cmpi sgt, %n, %four : i32
  %r = scf.if %is_long -> tensor<8xf32> {
    %negated = arith.negf %x : tensor<8xf32>
    scf.yield %negated : tensor<8xf32>
  } else {
    scf.yield %x : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}
