// RUN: %backend --target amd --generate-spirv %s | FileCheck %s --check-prefixes=CHECK,AMD
// RUN: %backend --target portable --generate-spirv %s | FileCheck %s --check-prefixes=CHECK,PORTABLE

// Two identical dispatches share a shader. The third differs in its op, and gets its own.
// CHECK-LABEL: func @shared(
// CHECK-COUNT-2: pipeline.shader = @kernel.0
// CHECK: pipeline.shader = @kernel.1
// CHECK: spirv.module @kernel.0 {{.*}}pipeline.launch = {{.*}}grid = [
// CHECK: spirv.FAdd
// CHECK: spirv.EntryPoint "GLCompute" @main
// CHECK: spirv.module @kernel.1
// CHECK: spirv.FMul
// CHECK-NOT: spirv.module
!t = tensor<65536xf32>
func.func @shared(%x: !t, %y: !t, %z: !t) -> (!t, !t, !t) {
  %0 = arith.addf %x, %x : !t
  %1 = arith.addf %y, %y : !t
  %2 = arith.mulf %z, %z : !t
  return %0, %1, %2 : !t, !t, !t
}

// -----

// A packed dot product is used only where the target has one.
// CHECK-LABEL: func @int8(
// AMD: pipeline.launch = {features = ["int8_dot"
// AMD: spirv.SDot
// PORTABLE-NOT: spirv.SDot
// PORTABLE: spirv.IMul
// PORTABLE-NOT: spirv.SDot
func.func @int8(%x: tensor<1x64xi8>, %w: tensor<64x4xi8>) -> tensor<1x4xi32> {
  %zeros = arith.constant dense<0> : tensor<1x4xi32>
  %y = linalg.matmul ins(%x, %w : tensor<1x64xi8>, tensor<64x4xi8>) outs(%zeros : tensor<1x4xi32>) -> tensor<1x4xi32>
  return %y : tensor<1x4xi32>
}
