// RUN: %explain --integer-ops %s | FileCheck %s

// CHECK-LABEL: @unsigned_codes_are_flipped_and_padded_with_their_zero_point
// CHECK: %[[SIGNED:.*]] = linalg.generic
// CHECK: arith.xori
// CHECK: %[[FILLER:.*]] = arith.constant -118 : i8
// CHECK: %[[PADDED:.*]] = tensor.pad %[[SIGNED]]
// CHECK: tensor.yield %[[FILLER]]
// CHECK: %[[ZERO:.*]] = arith.constant -118 : i32
// CHECK: linalg.conv_2d_nchw_fchw_q {{.*}}strides = dense<2>{{.*}} ins(%[[PADDED]], %{{.*}}, %[[ZERO]], %{{.*}} : tensor<?x2x5x5xi8>, tensor<2x2x3x3xi8>, i32, i32)
// CHECK: arith.constant dense<[1.250000e-01, 2.500000e-01]>
// CHECK: arith.sitofp
// CHECK-NOT: quant.dcast
!x = !quant.uniform<u8:f32, 0.5:10>
!w = !quant.uniform<i8:f32:0, {0.25, 0.5}>
func.func @unsigned_codes_are_flipped_and_padded_with_their_zero_point(
    %a: tensor<?x2x3x3x!x>, %b: tensor<2x2x3x3x!w>, %start: tensor<?x2x2x2xf32>) -> tensor<?x2x2x2xf32> {
  %x = quant.dcast %a : tensor<?x2x3x3x!x> to tensor<?x2x3x3xf32>
  %w = quant.dcast %b : tensor<2x2x3x3x!w> to tensor<2x2x3x3xf32>
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
  ^bb0(%n: index, %c: index, %i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<?x2x3x3xf32> to tensor<?x2x5x5xf32>
  // expected-remark @below {{fired: the product now takes codes, and sums in i32}}
  %y = linalg.conv_2d_nchw_fchw {strides = dense<2> : vector<2xi64>}
      ins(%padded, %w : tensor<?x2x5x5xf32>, tensor<2x2x3x3xf32>) outs(%start : tensor<?x2x2x2xf32>) -> tensor<?x2x2x2xf32>
  return %y : tensor<?x2x2x2xf32>
}

// -----

// CHECK-LABEL: @without_a_twin_the_sums_start_from_the_zero_point
// CHECK: %[[WEIGHTS:.*]] = arith.constant dense<{{\[}}[1, 2], [3, -7]]> : tensor<2x2xi8>
// CHECK: %[[TABLE:.*]] = arith.constant dense<[-9, 12]> : tensor<2xi32>
// CHECK: %[[START:.*]] = linalg.generic {{.*}} ins(%[[TABLE]] :
// CHECK: linalg.depthwise_conv_1d_ncw_cw {{.*}}ins(%{{.*}}, %[[WEIGHTS]] : tensor<1x2x4xi8>, tensor<2x2xi8>) outs(%[[START]]
!x = !quant.uniform<i8:f32, 0.5:3>
!w = !quant.uniform<i4:f32, 0.25>
func.func @without_a_twin_the_sums_start_from_the_zero_point(%a: tensor<1x2x4x!x>, %start: tensor<1x2x3xf32>) -> tensor<1x2x3xf32> {
  %x = quant.dcast %a : tensor<1x2x4x!x> to tensor<1x2x4xf32>
  %codes = arith.constant dense<[[1, 2], [3, -7]]> : tensor<2x2xi4>
  %b = quant.scast %codes : tensor<2x2xi4> to tensor<2x2x!w>
  %w = quant.dcast %b : tensor<2x2x!w> to tensor<2x2xf32>
  // expected-remark @below {{fired}}
  %y = linalg.depthwise_conv_1d_ncw_cw ins(%x, %w : tensor<1x2x4xf32>, tensor<2x2xf32>) outs(%start : tensor<1x2x3xf32>) -> tensor<1x2x3xf32>
  return %y : tensor<1x2x3xf32>
}

// -----

// CHECK-LABEL: @each_block_is_a_batch
// CHECK: linalg.batch_matmul ins(%{{.*}} : tensor<2x?x4xi8>, tensor<2x4x3xi8>) outs(%{{.*}} : tensor<2x?x3xi32>)
!x = !quant.uniform<i8:f32, 0.5>
!w = !quant.uniform<i8:f32:{0:4}, {{0.25}, {0.5}}>
func.func @each_block_is_a_batch(%a: tensor<?x8x!x>, %b: tensor<8x3x!w>, %start: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %x = quant.dcast %a : tensor<?x8x!x> to tensor<?x8xf32>
  %w = quant.dcast %b : tensor<8x3x!w> to tensor<8x3xf32>
  // expected-remark @below {{fired}}
  %y = linalg.matmul ins(%x, %w : tensor<?x8xf32>, tensor<8x3xf32>) outs(%start : tensor<?x3xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// -----

// CHECK-LABEL: @widened_integers_are_narrowed
// CHECK: linalg.matmul ins(%arg0, %arg1 : tensor<2x2xi8>, tensor<2x2xi8>)
// CHECK: arith.addi
func.func @widened_integers_are_narrowed(%a: tensor<2x2xi8>, %b: tensor<2x2xi8>, %start: tensor<2x2xi32>) -> tensor<2x2xi32> {
  %x = arith.extsi %a : tensor<2x2xi8> to tensor<2x2xi32>
  %w = arith.extsi %b : tensor<2x2xi8> to tensor<2x2xi32>
  // expected-remark @below {{fired}}
  %y = linalg.matmul ins(%x, %w : tensor<2x2xi32>, tensor<2x2xi32>) outs(%start : tensor<2x2xi32>) -> tensor<2x2xi32>
  return %y : tensor<2x2xi32>
}

// -----

// CHECK-LABEL: @refusals
// CHECK-NOT: xi32>)
!q = !quant.uniform<i8:f32, 0.5>
!wide = !quant.uniform<i16:f32, 0.5>
!steps = !quant.uniform<i8:f32:0, {0.25, 0.5}>
!t = tensor<2xf32>
func.func @refusals(%a: tensor<2x!q>, %b: tensor<2x!steps>, %c: tensor<2x!wide>, %d: tensor<1x!q>, %e: tensor<2xi8>,
    %any: tensor<2xi32>, %floats: !t, %0: tensor<f32>) -> tensor<f32> {
  %x = quant.dcast %a : tensor<2x!q> to !t
  // expected-remark @below {{declined: the right operand is not dequantized}}
  %1 = linalg.dot ins(%x, %floats : !t, !t) outs(%0 : tensor<f32>) -> tensor<f32>

  %varying = quant.dcast %b : tensor<2x!steps> to !t
  // expected-remark @below {{declined: scales vary along the sum}}
  %2 = linalg.dot ins(%x, %varying : !t, !t) outs(%1 : tensor<f32>) -> tensor<f32>

  %wide = quant.dcast %c : tensor<2x!wide> to !t
  // expected-remark @below {{declined: a sum of 2 terms may pass 32 bits}}
  %3 = linalg.dot ins(%wide, %wide : !t, !t) outs(%2 : tensor<f32>) -> tensor<f32>

  %short = quant.dcast %d : tensor<1x!q> to tensor<1xf32>
  %one = arith.constant 1.0 : f32
  %padded = tensor.pad %short low[1] high[0] {
  ^bb0(%i: index):
    tensor.yield %one : f32
  } : tensor<1xf32> to !t
  // expected-remark @below {{declined: the left operand cannot stay in integers: the pad on the way fills with 1}}
  %4 = linalg.dot ins(%padded, %x : !t, !t) outs(%3 : tensor<f32>) -> tensor<f32>

  %codes = arith.sitofp %e : tensor<2xi8> to !t
  %zeros = arith.sitofp %any : tensor<2xi32> to !t
  %unbounded = arith.subf %codes, %zeros : !t
  // expected-remark @below {{declined: the left operand cannot stay in integers: its zero points may be far from its codes}}
  %5 = linalg.dot ins(%unbounded, %x : !t, !t) outs(%4 : tensor<f32>) -> tensor<f32>

  %shifted = arith.subf %codes, %floats : !t
  // expected-remark @below {{declined: the left operand cannot stay in integers: its zero points are not integers}}
  %6 = linalg.dot ins(%shifted, %x : !t, !t) outs(%5 : tensor<f32>) -> tensor<f32>
  return %6 : tensor<f32>
}
