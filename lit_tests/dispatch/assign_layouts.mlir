// RUN: %backend --target amd --assign-layouts %s | FileCheck %s

!image = tensor<1x8x6x6xf32>
!filters = tensor<8x8x1x1xf32>

// The second convolution sums over channels, so the first writes those innermost: NHWC.
// Declined: the result is the caller's, and stays row-major.
// CHECK-LABEL: func @channels_last(
// CHECK-NEXT: call @{{.*}} {pipeline.layout = "[d0, d2, d3, d1]"}
// CHECK-NEXT: call @{{[^{]*$}}
// CHECK-NEXT: return
func.func @channels_last(%x: !image, %first: !filters, %second: !filters) -> !image {
  %zeros = arith.constant dense<0.0> : !image
  %0 = linalg.conv_2d_nchw_fchw ins(%x, %first : !image, !filters) outs(%zeros : !image) -> !image
  %hidden = math.tanh %0 : !image
  %y = linalg.conv_2d_nchw_fchw ins(%hidden, %second : !image, !filters) outs(%zeros : !image) -> !image
  return %y : !image
}

// -----

// Weights are tiled: four columns side by side, with 16 bytes of each at a time.
// CHECK-LABEL: func @weights(
// CHECK-NEXT: arith.constant {pipeline.layout = "[d0, d1/4, d2/4, d1%4, d2%4]"} {{.*}} : tensor<1x8x8xf32>
func.func @weights(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %w = tensor.generate {
  ^bb0(%k: index, %n: index):
    %sum = arith.addi %k, %n : index
    %integer = arith.index_cast %sum : index to i32
    %float = arith.sitofp %integer : i32 to f32
    %weight = math.sqrt %float : f32
    tensor.yield %weight : f32
  } : tensor<8x8xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x8xf32>
  %y = linalg.matmul ins(%x, %w : tensor<2x8xf32>, tensor<8x8xf32>) outs(%zeros : tensor<2x8xf32>) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}
