// RUN: %backend --precision f16 --narrow-activations %s | FileCheck %s
// RUN: %backend --precision f32 --narrow-activations %s | FileCheck %s --check-prefix=F32

// F32-NOT: xf16>

!t = tensor<64x64xf32>
#target = {
  name = "amd",
  features = ["cooperative_matrix", "float16", "subgroup_shuffle", "vulkan_memory_model"],
  matrices = [{rows = 16, columns = 16, depth = 16, operand = "f16"}]
}
module attributes {pipeline.target = #target} {
  // Only a matrix reads the exponentials. They may pass 65,504, so any overflow is kept beside them.
  // CHECK-LABEL: func @only_matrices(
  // CHECK: math.exp
  // CHECK: outs({{.*}} : tensor<64x64xf16>, tensor<64x64xf32>) {{.*}}pipeline.split_halves
  // CHECK: pipeline.join_halves
  // CHECK: pipeline.role = "contraction"
  func.func @only_matrices(%x: !t, %w: !t) -> !t {
    %hidden = math.exp %x : !t
    %zeros = arith.constant dense<0.0> : !t
    %y = linalg.matmul ins(%hidden, %w : !t, !t) outs(%zeros : !t) -> !t
    return %y : !t
  }

  // Declined: the caller reads them too.
  // CHECK-LABEL: func @also_returned(
  // CHECK-NOT: xf16>
  func.func @also_returned(%x: !t, %w: !t) -> (!t, !t) {
    %hidden = math.exp %x : !t
    %zeros = arith.constant dense<0.0> : !t
    %y = linalg.matmul ins(%hidden, %w : !t, !t) outs(%zeros : !t) -> !t
    return %y, %hidden : !t, !t
  }
}
