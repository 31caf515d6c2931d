// RUN: %backend --allow-unregistered-dialect --load-pass-plugin %S/../../examples/plugin/shuffle.py --select-kernels %s | FileCheck %s

// Its neighbours would otherwise be one dispatch, and a splat would have no memory.
// CHECK-LABEL: func @alone(
// CHECK-COUNT-5: call @dispatch_
// CHECK: func private @dispatch_1({{.*}}pipeline.config = "custom", pipeline.kernel = "npu.shuffle"
// CHECK-NEXT: "npu.shuffle"(%arg0) {pipeline.grid = [1, 1, 1], pipeline.spirv = dense<
// CHECK-NEXT: return
func.func @alone(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = math.exp %x : tensor<8xf32>
  %1 = "npu.shuffle"(%0) : (tensor<8xf32>) -> tensor<8xf32>
  %ones = arith.constant dense<1.0> : tensor<8xf32>
  %2 = "npu.shuffle"(%ones) : (tensor<8xf32>) -> tensor<8xf32>
  %3 = arith.addf %1, %2 : tensor<8xf32>
  return %3 : tensor<8xf32>
}

// -----

func.func @declined(%x: tensor<7xf32>) -> tensor<7xf32> {
  // expected-error @below {{the kernel for npu.shuffle: it declines this op}}
  %0 = "npu.shuffle"(%x) : (tensor<7xf32>) -> tensor<7xf32>
  return %0 : tensor<7xf32>
}

// -----

func.func @malformed(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{expected dense elements of i32}}
  %0 = "npu.shuffle"(%x) {pipeline.spirv = "code"} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @no_workgroups(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{expected an integer, 1 or more}}
  %0 = "npu.shuffle"(%x) {pipeline.grid = [0, 1, 1]} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
