// RUN: %explain --allow-unregistered-dialect --sink-dequantize --hoist-quantize --fold-qdq %s | FileCheck %s

// CHECK-LABEL: @scales_follow_their_axis
// CHECK: %[[MOVED:.*]] = "npu.swap"(%{{.*}}) {mode = 1 : i64, pipeline.moves = {{.*}}} : (tensor<2x4xi8>) -> tensor<4x2xi8>
// CHECK: quant.scast %[[MOVED]] {{.*}} to tensor<4x2x!quant.uniform<i8:f32:1,
!q = !quant.uniform<i8:f32:0, {0.5, 0.25}>
func.func @scales_follow_their_axis(%codes: tensor<2x4x!q>) -> tensor<4x2xf32> {
  // expected-remark @below {{fired: the dequantize moved below the npu.swap}}
  %x = quant.dcast %codes : tensor<2x4x!q> to tensor<2x4xf32>
  %y = "npu.swap"(%x) {mode = 1, pipeline.moves = [[0, 1]]} : (tensor<2x4xf32>) -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}

// -----

// CHECK-LABEL: @an_axis_that_is_not_declared
// CHECK-COUNT-2: (tensor<2x4xf32>) -> tensor<2x4xf32>
!q = !quant.uniform<i8:f32:0, {0.5, 0.25}>
!t = tensor<2x4xf32>
func.func @an_axis_that_is_not_declared(%codes: tensor<2x4x!q>) -> (!t, !t) {
  // expected-remark @below {{declined: the npu.shuffle mixes axis 0, along which the scales vary}}
  %x = quant.dcast %codes : tensor<2x4x!q> to !t
  %y = "npu.shuffle"(%x) {pipeline.moves = [[1, 1]]} : (!t) -> !t
  %z = "npu.undeclared"(%x) : (!t) -> !t
  return %y, %z : !t, !t
}
