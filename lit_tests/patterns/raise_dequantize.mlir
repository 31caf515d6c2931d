// RUN: %explain --raise-quant %s | FileCheck %s

// CHECK-LABEL: @per_axis
// CHECK-SAME: (%[[CODES:.*]]: tensor<2x3xi8>)
// CHECK-NEXT: %[[Q:.*]] = quant.scast %[[CODES]] : {{.*}}!quant.uniform<i8:f32:0, {5.000000e-01:1,2.500000e-01:-2}>
// CHECK-NEXT: %[[X:.*]] = quant.dcast %[[Q]]
// CHECK-NEXT: return %[[X]]
#id = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func @per_axis(%codes: tensor<2x3xi8>) -> tensor<2x3xf32> {
  %scales = arith.constant dense<[0.5, 0.25]> : tensor<2xf32>
  %zeros = arith.constant dense<[1, -2]> : tensor<2xi64>
  %empty = tensor.empty() : tensor<2x3xf32>
  // expected-remark @below {{fired: arithmetic became a dequantize}}
  %x = linalg.generic {indexing_maps = [#id, #row, #row, #id], iterator_types = ["parallel", "parallel"]}
      ins(%codes, %scales, %zeros : tensor<2x3xi8>, tensor<2xf32>, tensor<2xi64>) outs(%empty : tensor<2x3xf32>) {
  ^bb0(%in: i8, %scale: f32, %zero: i64, %out: f32):
    %0 = arith.extsi %in : i8 to i64
    %1 = arith.subi %0, %zero : i64
    %2 = arith.sitofp %1 : i64 to f32
    %3 = arith.mulf %2, %scale : f32
    linalg.yield %3 : f32
  } -> tensor<2x3xf32>
  return %x : tensor<2x3xf32>
}

// -----

// CHECK-LABEL: @four_bit_zero_point
// CHECK: !quant.uniform<u4:f32, 5.000000e-01:9>
#id = affine_map<(i) -> (i)>
func.func @four_bit_zero_point(%codes: tensor<4xi4>, %empty: tensor<4xf32>) -> tensor<4xf32> {
  %scale = arith.constant 0.5 : f32
  %zero = arith.constant -7 : i4
  // expected-remark @below {{fired: arithmetic became a dequantize}}
  %x = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%codes : tensor<4xi4>) outs(%empty : tensor<4xf32>) {
  ^bb0(%in: i4, %out: f32):
    %0 = arith.uitofp %in : i4 to f32
    %1 = arith.uitofp %zero : i4 to f32
    %2 = arith.subf %0, %1 : f32
    %3 = arith.mulf %2, %scale : f32
    linalg.yield %3 : f32
  } -> tensor<4xf32>
  return %x : tensor<4xf32>
}

// -----

// CHECK-LABEL: @unsigned
// CHECK: !quant.uniform<u8:f32, 5.000000e-01:3>
#id = affine_map<(i) -> (i)>
func.func @unsigned(%codes: tensor<4xi8>) -> tensor<4xf32> {
  %scale = arith.constant 0.5 : f32
  %zero = arith.constant 3 : i32
  %empty = tensor.empty() : tensor<4xf32>
  // expected-remark @below {{fired: arithmetic became a dequantize}}
  %x = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%codes : tensor<4xi8>) outs(%empty : tensor<4xf32>) {
  ^bb0(%in: i8, %out: f32):
    %0 = arith.extui %in : i8 to i32
    %1 = arith.subi %0, %zero : i32
    %2 = arith.sitofp %1 : i32 to f32
    %3 = arith.mulf %2, %scale : f32
    linalg.yield %3 : f32
  } -> tensor<4xf32>
  return %x : tensor<4xf32>
}

// -----

// CHECK-LABEL: @negative_scale
// CHECK-NOT: quant.
#id = affine_map<(i) -> (i)>
func.func @negative_scale(%codes: tensor<4xi8>) -> tensor<4xf32> {
  %scale = arith.constant -0.5 : f32
  %zero = arith.constant 3 : i32
  %empty = tensor.empty() : tensor<4xf32>
  // expected-remark @below {{declined: no quant type holds its scales and zero points}}
  %x = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%codes : tensor<4xi8>) outs(%empty : tensor<4xf32>) {
  ^bb0(%in: i8, %out: f32):
    %0 = arith.extsi %in : i8 to i32
    %1 = arith.subi %0, %zero : i32
    %2 = arith.sitofp %1 : i32 to f32
    %3 = arith.mulf %2, %scale : f32
    linalg.yield %3 : f32
  } -> tensor<4xf32>
  return %x : tensor<4xf32>
}

// -----

// CHECK-LABEL: @narrow_subtraction
// CHECK-NOT: quant.
#id = affine_map<(i) -> (i)>
func.func @narrow_subtraction(%codes: tensor<4xi8>) -> tensor<4xf32> {
  %scale = arith.constant 0.5 : f32
  %zero = arith.constant 3 : i8
  %empty = tensor.empty() : tensor<4xf32>
  // expected-remark @below {{declined: its subtraction wraps around in i8}}
  %x = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%codes : tensor<4xi8>) outs(%empty : tensor<4xf32>) {
  ^bb0(%in: i8, %out: f32):
    %1 = arith.subi %in, %zero : i8
    %2 = arith.sitofp %1 : i8 to f32
    %3 = arith.mulf %2, %scale : f32
    linalg.yield %3 : f32
  } -> tensor<4xf32>
  return %x : tensor<4xf32>
}
