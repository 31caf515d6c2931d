// RUN: %backend --target amd --select-kernels %s | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: %backend --target software --select-kernels %s | FileCheck %s --check-prefixes=CHECK,CPU

// On a GPU, one row is bound by reading the weights, and gets the matrix-vector kernel.
// CHECK-LABEL: func @one_row(
// GPU: pipeline.config = "vector
// CPU: pipeline.config = "registers
// CHECK-SAME: pipeline.kernel = "linear_f32", pipeline.problem = "linear_f32 1x1x256x1x128"
func.func @one_row(%x: tensor<1x128xf32>, %w: tensor<128x256xf32>) -> tensor<1x256xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x256xf32>
  %y = linalg.matmul ins(%x, %w : tensor<1x128xf32>, tensor<128x256xf32>)
    outs(%zeros : tensor<1x256xf32>) -> tensor<1x256xf32>
  return %y : tensor<1x256xf32>
}

// -----

!t = tensor<512x512xf32>

// Many rows are staged in workgroup memory.
// CHECK-LABEL: func @many_rows(
// CHECK: pipeline.config = "staged
func.func @many_rows(%x: !t, %w: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%zeros : !t) -> !t
  return %y : !t
}

// -----

// No tuned kernel takes this. The general one does, and there is no problem for a tuner.
// CHECK-LABEL: func @elementwise(
// CHECK: pipeline.config = "general{{.*}}", pipeline.kernel = "elementwise"}
func.func @elementwise(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = math.exp %x : tensor<64xf32>
  return %y : tensor<64xf32>
}
