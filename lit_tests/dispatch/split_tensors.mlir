// RUN: %backend --split-tensors %s | FileCheck %s

// Each part reads a span of the input, and is written straight into the result.
// CHECK-LABEL: func.func @large
// CHECK: %[[A:.*]] = call @dispatch_0.0(%arg0) : (tensor<1088xf32>) -> tensor<{{.*}}xf32>
// CHECK: %[[B:.*]] = call @dispatch_0.1(%arg0)
// CHECK: tensor.concat dim(0) %[[A]], %[[B]]
// CHECK: func.func private @dispatch_0.0(%arg0: tensor<1088xf32> {pipeline.span = "0:{{.*}}"})
// CHECK-SAME: pipeline.part
// CHECK: tensor.extract_slice %arg0[0]
// CHECK: math.exp
module attributes {pipeline.target = {name = "portable", max_buffer_bytes = 4096}} {
  func.func @large(%x: tensor<1088xf32>) -> tensor<1088xf32> {
    %y = math.exp %x : tensor<1088xf32>
    return %y : tensor<1088xf32>
  }
}

// -----

// CHECK-LABEL: func.func @fits
// CHECK-NEXT: call @dispatch_0(%arg0)
// CHECK-NEXT: return
// CHECK-NOT: pipeline.part
module attributes {pipeline.target = {name = "portable", max_buffer_bytes = 4096}} {
  func.func @fits(%x: tensor<1024xf32>) -> tensor<1024xf32> {
    %y = math.exp %x : tensor<1024xf32>
    return %y : tensor<1024xf32>
  }
}

// -----

module attributes {pipeline.target = {name = "portable", max_buffer_bytes = 4096}} {
  func.func @in_order(%x: tensor<2048xf32>) -> tensor<f32> {
    %zero = arith.constant dense<0.0> : tensor<f32>
    // expected-error @below {{a tensor<2048xf32> takes 8,192 bytes, and this op cannot work on it in parts}}
    %y = linalg.reduce ins(%x : tensor<2048xf32>) outs(%zero : tensor<f32>) dimensions = [0]
      (%element: f32, %total: f32) {
        %next = arith.subf %element, %total : f32
        linalg.yield %next : f32
      }
    return %y : tensor<f32>
  }
}
