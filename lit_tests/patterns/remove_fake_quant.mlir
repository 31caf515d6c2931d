// RUN: %explain --remove-fake-quant %s | FileCheck %s

// CHECK-LABEL: @shape_ops_are_replayed
// CHECK-SAME: (%[[X:.*]]: tensor<4x3xf32>)
// CHECK-NEXT: %[[SLICE:.*]] = tensor.extract_slice %[[X]][1, 0] [2, 3] [1, 1]
// CHECK-NEXT: %[[FLAT:.*]] = tensor.collapse_shape %[[SLICE]]
// CHECK-NEXT: %[[FILLER:.*]] = arith.constant 2.500000e+00 : f32
// CHECK-NEXT: %[[PADDED:.*]] = tensor.pad %[[FLAT]]
// CHECK: tensor.yield %[[FILLER]]
// CHECK: %[[WIDE:.*]] = linalg.broadcast ins(%[[PADDED]] : tensor<7xf32>)
// CHECK-NEXT: return %[[WIDE]]
!q = !quant.uniform<i8:f32, 0.5:-5>
func.func @shape_ops_are_replayed(%x: tensor<4x3xf32>) -> tensor<2x7xf32> {
  %0 = quant.qcast %x : tensor<4x3xf32> to tensor<4x3x!q>
  %1 = tensor.extract_slice %0[1, 0] [2, 3] [1, 1] : tensor<4x3x!q> to tensor<2x3x!q>
  %2 = quant.scast %1 : tensor<2x3x!q> to tensor<2x3xi8>
  %3 = tensor.collapse_shape %2 [[0, 1]] : tensor<2x3xi8> into tensor<6xi8>
  %code = arith.constant 0 : i8
  %4 = tensor.pad %3 low[1] high[0] {
  ^bb0(%i: index):
    tensor.yield %code : i8
  } : tensor<6xi8> to tensor<7xi8>
  %empty = tensor.empty() : tensor<2x7xi8>
  %5 = linalg.broadcast ins(%4 : tensor<7xi8>) outs(%empty : tensor<2x7xi8>) dimensions = [0]
  %6 = quant.scast %5 : tensor<2x7xi8> to tensor<2x7x!q>
  // expected-remark @below {{fired: the quantize and dequantize were removed}}
  %7 = quant.dcast %6 : tensor<2x7x!q> to tensor<2x7xf32>
  return %7 : tensor<2x7xf32>
}

// -----

// CHECK-LABEL: @other_parameters
// CHECK: quant.dcast
!a = !quant.uniform<i8:f32, 0.5>
!b = !quant.uniform<i8:f32, 0.25>
func.func @other_parameters(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = quant.qcast %x : tensor<2xf32> to tensor<2x!a>
  %1 = quant.scast %0 : tensor<2x!a> to tensor<2xi8>
  %2 = quant.scast %1 : tensor<2xi8> to tensor<2x!b>
  // expected-remark @below {{declined: the dequantize has other parameters than the quantize}}
  %3 = quant.dcast %2 : tensor<2x!b> to tensor<2xf32>
  return %3 : tensor<2xf32>
}

// -----

// CHECK-LABEL: @dynamic_shape
// CHECK-NEXT: tensor.extract_slice {{.*}} to tensor<?xf32>
// CHECK-NEXT: return
!q = !quant.uniform<i8:f32, 0.5>
func.func @dynamic_shape(%x: tensor<4xf32>, %size: index) -> tensor<?xf32> {
  %0 = quant.qcast %x : tensor<4xf32> to tensor<4x!q>
  %1 = tensor.extract_slice %0[0] [%size] [1] : tensor<4x!q> to tensor<?x!q>
  // expected-remark @below {{fired: the quantize and dequantize were removed}}
  %2 = quant.dcast %1 : tensor<?x!q> to tensor<?xf32>
  return %2 : tensor<?xf32>
}

// -----

// CHECK-LABEL: @packed_integers
// CHECK-SAME: (%[[X:.*]]: tensor<5xf32>)
// CHECK-NEXT: return %[[X]]
#id = affine_map<(i) -> (i)>
#even = affine_map<(i) -> (2 * i)>
#odd = affine_map<(i) -> (2 * i + 1)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#both = affine_map<(i, j) -> (i, j)>
!q = !quant.uniform<i4:f32, 0.5>
func.func @packed_integers(%x: tensor<5xf32>) -> tensor<5xf32> {
  %q = quant.qcast %x : tensor<5xf32> to tensor<5x!q>
  %codes = quant.scast %q : tensor<5x!q> to tensor<5xi4>
  %zero = arith.constant 0 : i4
  %padded = tensor.pad %codes low[0] high[1] {
  ^bb0(%i: index):
    tensor.yield %zero : i4
  } : tensor<5xi4> to tensor<6xi4>
  // Two codes to a byte.
  %bytes = tensor.empty() : tensor<3xi8>
  %packed = linalg.generic {indexing_maps = [#even, #odd, #id], iterator_types = ["parallel"]}
      ins(%padded, %padded : tensor<6xi4>, tensor<6xi4>) outs(%bytes : tensor<3xi8>) {
  ^bb0(%even: i4, %odd: i4, %out: i8):
    %four = arith.constant 4 : i8
    %low = arith.extui %even : i4 to i8
    %wide = arith.extui %odd : i4 to i8
    %high = arith.shli %wide, %four : i8
    %byte = arith.ori %low, %high : i8
    linalg.yield %byte : i8
  } -> tensor<3xi8>
  %shifts = arith.constant dense<[0, 4]> : tensor<2xi8>
  %pairs = tensor.empty() : tensor<3x2xi4>
  %unpacked = linalg.generic {indexing_maps = [#row, #column, #both], iterator_types = ["parallel", "parallel"]}
      ins(%packed, %shifts : tensor<3xi8>, tensor<2xi8>) outs(%pairs : tensor<3x2xi4>) {
  ^bb0(%byte: i8, %shift: i8, %out: i4):
    %shifted = arith.shrui %byte, %shift : i8
    %code = arith.trunci %shifted : i8 to i4
    linalg.yield %code : i4
  } -> tensor<3x2xi4>
  %flat = tensor.collapse_shape %unpacked [[0, 1]] : tensor<3x2xi4> into tensor<6xi4>
  %cut = tensor.extract_slice %flat[0] [5] [1] : tensor<6xi4> to tensor<5xi4>
  %back = quant.scast %cut : tensor<5xi4> to tensor<5x!q>
  // expected-remark @below {{fired: the quantize and dequantize were removed}}
  %y = quant.dcast %back : tensor<5x!q> to tensor<5xf32>
  return %y : tensor<5xf32>
}

// -----

// CHECK-LABEL: @packed_floats
// CHECK-SAME: (%[[X:.*]]: tensor<5xf32>)
// CHECK-NEXT: return %[[X]]
#id = affine_map<(i) -> (i)>
#even = affine_map<(i) -> (2 * i)>
#odd = affine_map<(i) -> (2 * i + 1)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#both = affine_map<(i, j) -> (i, j)>
!q = !quant.uniform<f4E2M1FN:f32, 0.5>
func.func @packed_floats(%x: tensor<5xf32>) -> tensor<5xf32> {
  %q = quant.qcast %x : tensor<5xf32> to tensor<5x!q>
  %codes = builtin.unrealized_conversion_cast %q : tensor<5x!q> to tensor<5xi4>
  %zero = arith.constant 0 : i4
  %padded = tensor.pad %codes low[0] high[1] {
  ^bb0(%i: index):
    tensor.yield %zero : i4
  } : tensor<5xi4> to tensor<6xi4>
  // Two codes to a byte.
  %bytes = tensor.empty() : tensor<3xi8>
  %packed = linalg.generic {indexing_maps = [#even, #odd, #id], iterator_types = ["parallel"]}
      ins(%padded, %padded : tensor<6xi4>, tensor<6xi4>) outs(%bytes : tensor<3xi8>) {
  ^bb0(%even: i4, %odd: i4, %out: i8):
    %four = arith.constant 4 : i8
    %low = arith.extui %even : i4 to i8
    %wide = arith.extui %odd : i4 to i8
    %high = arith.shli %wide, %four : i8
    %byte = arith.ori %low, %high : i8
    linalg.yield %byte : i8
  } -> tensor<3xi8>
  %shifts = arith.constant dense<[0, 4]> : tensor<2xi8>
  %pairs = tensor.empty() : tensor<3x2xi4>
  %unpacked = linalg.generic {indexing_maps = [#row, #column, #both], iterator_types = ["parallel", "parallel"]}
      ins(%packed, %shifts : tensor<3xi8>, tensor<2xi8>) outs(%pairs : tensor<3x2xi4>) {
  ^bb0(%byte: i8, %shift: i8, %out: i4):
    %shifted = arith.shrui %byte, %shift : i8
    %code = arith.trunci %shifted : i8 to i4
    linalg.yield %code : i4
  } -> tensor<3x2xi4>
  %flat = tensor.collapse_shape %unpacked [[0, 1]] : tensor<3x2xi4> into tensor<6xi4>
  %cut = tensor.extract_slice %flat[0] [5] [1] : tensor<6xi4> to tensor<5xi4>
  %back = builtin.unrealized_conversion_cast %cut : tensor<5xi4> to tensor<5x!q>
  // expected-remark @below {{fired: the quantize and dequantize were removed}}
  %y = quant.dcast %back : tensor<5x!q> to tensor<5xf32>
  return %y : tensor<5xf32>
}

// -----

// CHECK-LABEL: @nibbles_swapped
// CHECK: quant.dcast
#id = affine_map<(i) -> (i)>
#even = affine_map<(i) -> (2 * i)>
#odd = affine_map<(i) -> (2 * i + 1)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#both = affine_map<(i, j) -> (i, j)>
!q = !quant.uniform<i4:f32, 0.5>
func.func @nibbles_swapped(%x: tensor<5xf32>) -> tensor<5xf32> {
  %q = quant.qcast %x : tensor<5xf32> to tensor<5x!q>
  %codes = quant.scast %q : tensor<5x!q> to tensor<5xi4>
  %zero = arith.constant 0 : i4
  %padded = tensor.pad %codes low[0] high[1] {
  ^bb0(%i: index):
    tensor.yield %zero : i4
  } : tensor<5xi4> to tensor<6xi4>
  // Two codes to a byte.
  %bytes = tensor.empty() : tensor<3xi8>
  %packed = linalg.generic {indexing_maps = [#even, #odd, #id], iterator_types = ["parallel"]}
      ins(%padded, %padded : tensor<6xi4>, tensor<6xi4>) outs(%bytes : tensor<3xi8>) {
  ^bb0(%even: i4, %odd: i4, %out: i8):
    %four = arith.constant 4 : i8
    %low = arith.extui %even : i4 to i8
    %wide = arith.extui %odd : i4 to i8
    %high = arith.shli %wide, %four : i8
    %byte = arith.ori %low, %high : i8
    linalg.yield %byte : i8
  } -> tensor<3xi8>
  %shifts = arith.constant dense<[4, 0]> : tensor<2xi8>
  %pairs = tensor.empty() : tensor<3x2xi4>
  %unpacked = linalg.generic {indexing_maps = [#row, #column, #both], iterator_types = ["parallel", "parallel"]}
      ins(%packed, %shifts : tensor<3xi8>, tensor<2xi8>) outs(%pairs : tensor<3x2xi4>) {
  ^bb0(%byte: i8, %shift: i8, %out: i4):
    %shifted = arith.shrui %byte, %shift : i8
    %code = arith.trunci %shifted : i8 to i4
    linalg.yield %code : i4
  } -> tensor<3x2xi4>
  %flat = tensor.collapse_shape %unpacked [[0, 1]] : tensor<3x2xi4> into tensor<6xi4>
  %cut = tensor.extract_slice %flat[0] [5] [1] : tensor<6xi4> to tensor<5xi4>
  %back = quant.scast %cut : tensor<5xi4> to tensor<5x!q>
  // expected-remark @below {{declined: the ops between do not give back the quantize's codes in the dequantize's shape}}
  %y = quant.dcast %back : tensor<5x!q> to tensor<5xf32>
  return %y : tensor<5xf32>
}
