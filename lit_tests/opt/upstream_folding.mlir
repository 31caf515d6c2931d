// RUN: pipeline opt --canonicalize --verify-diagnostics %s | FileCheck %s --check-prefix=FOLDED
// RUN: pipeline opt -cse --lower-quant --canonicalize < %s 2>&1 | FileCheck %s --implicit-check-not=warning

// FOLDED-NOT: quant.
// CHECK: math.roundeven
!q = !quant.uniform<i8:f32, 0.5>
func.func @pair(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = quant.qcast %x : tensor<2xf32> to tensor<2x!q>
  // expected-warning @below {{upstream's canonicalize folds this quantize → dequantize pair away}}
  %1 = quant.dcast %0 : tensor<2x!q> to tensor<2xf32>
  return %1 : tensor<2xf32>
}
