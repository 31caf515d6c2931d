// RUN: pipeline compile %s --keep matmul --emit optimized | FileCheck %s
// RUN: pipeline compile %s --keep matmul --target portable --emit dispatches | FileCheck %s --check-prefix KERNELS

// CHECK: %[[PRODUCT:.*]] = call @matmul(%arg0, %arg1)
// CHECK: math.tanh %[[PRODUCT]]
// CHECK: func.func private @matmul({{.*}} attributes {pipeline.kept = "matmul"}
// CHECK: linalg.fill
// CHECK: linalg.matmul

// It has a linear's kernel, but takes no epilogue.
// KERNELS: pipeline.config = "registers{{.*}}pipeline.kernel = "matmul"
// KERNELS: pipeline.kernel = "elementwise"
!t = tensor<32x32xf32>
func.func @main(%x: !t, %y: !t) -> !t {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !t
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !t) -> !t
  %product = linalg.matmul ins(%x, %y : !t, !t) outs(%zeros : !t) -> !t
  %result = math.tanh %product : !t
  return %result : !t
}
