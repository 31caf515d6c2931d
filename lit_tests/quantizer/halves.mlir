// RUN: pipeline opt --quantize-model="layers=*:f16" %s | FileCheck %s
// RUN: pipeline opt --quantize-model="layers=*:f16" --form-contractions %s | FileCheck %s --check-prefix=KERNEL

// Each row moves to the top of f16's range, and what is then still subnormal becomes zero.
// CHECK:  arith.constant dense<{{\[\[}}1.638400e+04, -8.192000e+03], [2.457600e+04, 0.000000e+00]]> : tensor<2x2xf16>
// CHECK:  arith.constant dense<[6.400000e+01, 5.68{{.*}}e-14]> : tensor<2xbf16>
// KERNEL: ins(%{{.*}} : tensor<1x2x2xf16>) {{.*}}pipeline.no_subnormals
!t = tensor<2x2xf32>
func.func @f(%x: !t, %zeros: !t) -> !t {
  %w = arith.constant dense<[[1048576.0, 0x30C00000], [-524288.0, 1.0e-20]]> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%zeros : !t) -> !t
  return %y : !t
}
