// RUN: %explain --raise-quant %s | FileCheck %s

// CHECK-LABEL: @as_torch_mlir_prints_it
// CHECK-SAME: (%[[X:.*]]: tensor<4xf32>)
// CHECK-NEXT: %[[Q:.*]] = quant.qcast %[[X]] : {{.*}}!quant.uniform<i8<-127:127>:f32, 5.000000e-01:-10>
// CHECK-NEXT: %[[CODES:.*]] = quant.scast %[[Q]]
// CHECK-NEXT: return %[[CODES]]
#id = affine_map<(i) -> (i)>
func.func @as_torch_mlir_prints_it(%x: tensor<4xf32>) -> tensor<4xi8> {
  %scale = arith.constant 0.5 : f32
  %zero = arith.constant -10.0 : f32
  %low = arith.constant -127.0 : f32
  %high = arith.constant 127.0 : f32
  %empty = tensor.empty() : tensor<4xi8>
  // expected-remark @below {{fired: arithmetic became a quantize}}
  %codes = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%empty : tensor<4xi8>) {
  ^bb0(%in: f32, %out: i8):
    %0 = arith.divf %in, %scale : f32
    %1 = math.roundeven %0 : f32
    %2 = arith.addf %1, %zero : f32
    %3 = arith.maximumf %2, %low : f32
    %4 = arith.minimumf %3, %high : f32
    %5 = arith.fptosi %4 : f32 to i8
    linalg.yield %5 : i8
  } -> tensor<4xi8>
  return %codes : tensor<4xi8>
}

// -----

// CHECK-LABEL: @over_two_ops_with_a_reciprocal
// CHECK-NEXT: quant.qcast %{{.*}} {pipeline.reciprocal} : {{.*}}!quant.uniform<u8:f32:1, {2.500000e-01,5.000000e-01}>
#id = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>
func.func @over_two_ops_with_a_reciprocal(%x: tensor<3x2xf32>) -> tensor<3x2xi8> {
  %factors = arith.constant dense<[4.0, 2.0]> : tensor<2xf32>
  %low = arith.constant 0.0 : f32
  %high = arith.constant 255.0 : f32
  %scaled = linalg.generic {indexing_maps = [#id, #column, #id], iterator_types = ["parallel", "parallel"]}
      ins(%x, %factors : tensor<3x2xf32>, tensor<2xf32>) outs(%x : tensor<3x2xf32>) {
  ^bb0(%in: f32, %factor: f32, %out: f32):
    %0 = arith.mulf %factor, %in : f32
    linalg.yield %0 : f32
  } -> tensor<3x2xf32>
  %empty = tensor.empty() : tensor<3x2xi8>
  // expected-remark @below {{fired: arithmetic became a quantize}}
  %codes = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
      ins(%scaled : tensor<3x2xf32>) outs(%empty : tensor<3x2xi8>) {
  ^bb0(%in: f32, %out: i8):
    %0 = math.roundeven %in : f32
    %1 = arith.minimumf %0, %high : f32
    %2 = arith.maximumf %1, %low : f32
    %3 = arith.fptoui %2 : f32 to i8
    linalg.yield %3 : i8
  } -> tensor<3x2xi8>
  return %codes : tensor<3x2xi8>
}

// -----

// CHECK-LABEL: @run_time_scale
// CHECK-NOT: quant.
#id = affine_map<(i) -> (i)>
func.func @run_time_scale(%x: tensor<4xf32>, %scale: f32) -> tensor<4xi8> {
  %low = arith.constant -128.0 : f32
  %high = arith.constant 127.0 : f32
  %empty = tensor.empty() : tensor<4xi8>
  // expected-remark @below {{declined: its scales or zero points are not constants}}
  %codes = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%empty : tensor<4xi8>) {
  ^bb0(%in: f32, %out: i8):
    %0 = arith.divf %in, %scale : f32
    %1 = math.roundeven %0 : f32
    %2 = arith.maximumf %1, %low : f32
    %3 = arith.minimumf %2, %high : f32
    %4 = arith.fptosi %3 : f32 to i8
    linalg.yield %4 : i8
  } -> tensor<4xi8>
  return %codes : tensor<4xi8>
}

// -----

// Rounding half away from zero is another formula.
// CHECK-LABEL: @other_rounding
// CHECK-NOT: quant.
#id = affine_map<(i) -> (i)>
func.func @other_rounding(%x: tensor<4xf32>) -> tensor<4xi8> {
  %low = arith.constant -128.0 : f32
  %high = arith.constant 127.0 : f32
  %empty = tensor.empty() : tensor<4xi8>
  %codes = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%empty : tensor<4xi8>) {
  ^bb0(%in: f32, %out: i8):
    %0 = math.round %in : f32
    %1 = arith.maximumf %0, %low : f32
    %2 = arith.minimumf %1, %high : f32
    %3 = arith.fptosi %2 : f32 to i8
    linalg.yield %3 : i8
  } -> tensor<4xi8>
  return %codes : tensor<4xi8>
}
