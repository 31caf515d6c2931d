// RUN: pipeline opt %s --load-pass-plugin %S/fast_max.py --fast-max --explain --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @maxima
// CHECK-NEXT: arith.maxnumf %arg0, %arg1
// CHECK-NEXT: arith.maximumf
func.func @maxima(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  // expected-remark @below {{fast-max fired: NaN is ruled out}}
  %0 = arith.maximumf %x, %y fastmath<nnan> : tensor<4xf32>
  // expected-remark @below {{fast-max declined: an operand may be NaN}}
  %1 = arith.maximumf %0, %y : tensor<4xf32>
  return %1 : tensor<4xf32>
}
