// RUN: pipeline compile %s --load-pass-plugin %S/shuffle.py --target portable --emit spirv | FileCheck %s
// RUN: pipeline verify %s --load-pass-plugin %S/shuffle.py --device reference

// The op is a dispatch of its own, between those that dequantize and quantize.
// CHECK-LABEL: func.func @main
// CHECK-COUNT-3: call @dispatch_
// CHECK: func.func private @dispatch_1
// CHECK-SAME: pipeline.kernel = "npu.shuffle"
// CHECK-NEXT: "npu.shuffle"(%arg0) {groups = 4 : i64, pipeline.grid = [2, 1, 1], pipeline.spirv = dense<
// CHECK-NEXT: return
// CHECK: gpu.binary @kernel.1
!q = !quant.uniform<i8:f32, 0.5:3>
func.func @main(%codes: tensor<6x12xi8>) -> tensor<6x12xi8> {
  %0 = quant.scast %codes : tensor<6x12xi8> to tensor<6x12x!q>
  %x = quant.dcast %0 : tensor<6x12x!q> to tensor<6x12xf32>
  %y = "npu.shuffle"(%x) {groups = 4} : (tensor<6x12xf32>) -> tensor<6x12xf32>
  %1 = quant.qcast %y : tensor<6x12xf32> to tensor<6x12x!q>
  %2 = quant.scast %1 : tensor<6x12x!q> to tensor<6x12xi8>
  return %2 : tensor<6x12xi8>
}
