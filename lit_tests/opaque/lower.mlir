// RUN: pipeline compile %s --load-pass-plugin %S/Inputs/identity.py --enable npu --emit optimized | FileCheck %s
// RUN: not pipeline compile %s --target portable -o %t.vkm 2>&1 | FileCheck %s --check-prefix REFUSED

// What the plugin leaves gets the rewrites, which cancel the two casts.
// CHECK-LABEL: @main
// CHECK-NEXT: return %arg0
!q = !quant.uniform<i8:f32, 0.5:3>
func.func @main(%codes: tensor<8x!q>) -> tensor<8x!q> {
  %0 = quant.dcast %codes : tensor<8x!q> to tensor<8xf32>
  // REFUSED: lower.mlir:[[@LINE+2]]:8: npu.prefetch is not supported
  // REFUSED-NEXT: A plugin can supply a lowering or a kernel for "npu.prefetch"
  %1 = "npu.prefetch"(%0) : (tensor<8xf32>) -> tensor<8xf32>
  %2 = quant.qcast %1 : tensor<8xf32> to tensor<8x!q>
  return %2 : tensor<8x!q>
}
