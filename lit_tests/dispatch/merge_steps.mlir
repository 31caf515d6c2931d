// RUN: %backend --target portable --merge-steps %s | FileCheck %s

// A step of eight additions is over before a dispatch could start.
// CHECK-LABEL: func.func @small
// CHECK:         scf.for
// CHECK:           func.call @small.loop_0
// CHECK:         } {pipeline.merged = {steps = {{[0-9]+}} : i64, workgroup = 128 : i64}
// CHECK-SAME:      pipeline.progress = "2 at arena0+
func.func @small(%x: tensor<8xf32>) -> tensor<8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %sum = scf.for %i = %c0 to %c9 step %c1 iter_args(%total = %x) -> tensor<8xf32> {
    %next = arith.addf %total, %x : tensor<8xf32>
    scf.yield %next : tensor<8xf32>
  }
  return %sum : tensor<8xf32>
}

// -----

// A million are worth the whole device.
// CHECK-LABEL: func.func @large
// CHECK-NOT:     pipeline.merged
!t = tensor<1000000xf32>
func.func @large(%x: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %sum = scf.for %i = %c0 to %c9 step %c1 iter_args(%total = %x) -> !t {
    %next = arith.addf %total, %x : !t
    scf.yield %next : !t
  }
  return %sum : !t
}
