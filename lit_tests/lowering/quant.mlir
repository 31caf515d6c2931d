// RUN: pipeline opt --lower-quant --split-input-file --verify-diagnostics %s | FileCheck %s --implicit-check-not=quant.

// CHECK-LABEL: @quantize
// CHECK-SAME: -> (tensor<?xi8> {pipeline.dtype = "uint8"})
// CHECK: arith.divf
// CHECK-NEXT: math.roundeven
// CHECK-NEXT: arith.addf
// CHECK: arith.maxnumf
// CHECK: arith.minnumf
// CHECK-NEXT: arith.fptoui
!q = !quant.uniform<u8:f32, 0.5:3>
func.func @quantize(%x: tensor<?xf32>) -> tensor<?x!q> {
  %0 = quant.qcast %x : tensor<?xf32> to tensor<?x!q>
  return %0 : tensor<?x!q>
}

// -----

// CHECK-LABEL: @scalar_by_reciprocal
// CHECK: %[[FOUR:.*]] = arith.constant 4.000000e+00
// CHECK: arith.mulf %{{.*}}, %[[FOUR]]
!q = !quant.uniform<i8:f32, 0.25>
func.func @scalar_by_reciprocal(%x: f32) -> !q {
  %0 = quant.qcast %x {pipeline.reciprocal} : f32 to !q
  return %0 : !q
}

// -----

// CHECK-LABEL: @ties_away
// CHECK: %[[STEPS:.*]] = arith.divf
// CHECK: math.round %[[STEPS]]
!q = !quant.uniform<i8:f32, 0.1>
func.func @ties_away(%x: f32) -> !q {
  %0 = quant.qcast %x {pipeline.ties_away} : f32 to !q
  return %0 : !q
}

// -----

// CHECK-LABEL: @blocks
// CHECK: tensor.expand_shape {{.*}} into tensor<2x4xi4>
// CHECK: arith.constant dense<[1.000000e+00, 2.000000e+00]>
// CHECK: linalg.generic
// CHECK: tensor.collapse_shape
!q = !quant.uniform<i4:f32:{0:4}, {1.0, 2.0}>
func.func @blocks(%q: tensor<8x!q>) -> tensor<8xf32> {
  %0 = quant.dcast %q : tensor<8x!q> to tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

!q = !quant.uniform<i8:f32, 1.0>
func.func @unranked(%q: tensor<*x!q>) -> tensor<*xf32> {
  // expected-error @below {{quant.dcast needs a static shape here}}
  %0 = quant.dcast %q : tensor<*x!q> to tensor<*xf32>
  return %0 : tensor<*xf32>
}
