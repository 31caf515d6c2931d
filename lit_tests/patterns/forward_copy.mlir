// RUN: %explain --eliminate-copies %s | FileCheck %s

// CHECK-LABEL: @every_kind
// CHECK-SAME: (%[[X:.*]]: tensor<1x3xf32>)
// CHECK-NEXT: return %[[X]]
!t = tensor<1x3xf32>
func.func @every_kind(%x: !t) -> !t {
  %empty = tensor.empty() : !t
  %zero = arith.constant 0.0 : f32
  // expected-remark @below {{fired: a copy was removed}}
  %0 = linalg.copy ins(%x : !t) outs(%empty : !t) -> !t
  // expected-remark @below {{fired: a copy was removed}}
  %1 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (0, j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%0 : !t) outs(%empty : !t) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> !t
  // expected-remark @below {{fired: a copy was removed}}
  %2 = tensor.pad %1 low[0, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : !t to !t
  // expected-remark @below {{fired: a copy was removed}}
  %3 = tensor.extract_slice %2[0, 0] [1, 3] [1, 1] : !t to !t
  // expected-remark @below {{fired: a copy was removed}}
  %4 = tensor.insert_slice %3 into %empty[0, 0] [1, 3] [1, 1] : !t into !t
  // expected-remark @below {{fired: a copy was removed}}
  %5 = tensor.concat dim(1) %4 : (!t) -> !t
  %6 = tensor.cast %5 : !t to tensor<?x?xf32>
  // expected-remark @below {{fired: a copy was removed}}
  %7 = tensor.cast %6 : tensor<?x?xf32> to !t
  // expected-remark @below {{fired: a copy was removed}}
  %8 = linalg.transpose ins(%7 : !t) outs(%empty : !t) permutation = [0, 1]
  // expected-remark @below {{fired: a copy was removed}}
  %9 = bufferization.alloc_tensor() copy(%8) : !t
  return %9 : !t
}

// -----

// CHECK-LABEL: @conversion
// CHECK: linalg.copy
func.func @conversion(%x: tensor<3xf32>, %out: tensor<3xf16>) -> tensor<3xf16> {
  // expected-remark @below {{declined: the copy converts f32 to f16}}
  %0 = linalg.copy ins(%x : tensor<3xf32>) outs(%out : tensor<3xf16>) -> tensor<3xf16>
  return %0 : tensor<3xf16>
}

// -----

// CHECK-LABEL: @same_type_but_other_elements
// CHECK: linalg.transpose
// CHECK: linalg.generic
func.func @same_type_but_other_elements(%x: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = linalg.transpose ins(%x : tensor<3x3xf32>) outs(%x : tensor<3x3xf32>) permutation = [1, 0]
  %flipped = linalg.generic {indexing_maps = [affine_map<(i, j) -> (2 - i, j)>, affine_map<(i, j) -> (i, j)>],
                             iterator_types = ["parallel", "parallel"]}
      ins(%0 : tensor<3x3xf32>) outs(%x : tensor<3x3xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<3x3xf32>
  return %flipped : tensor<3x3xf32>
}

// -----

// CHECK-LABEL: @kept
// CHECK: linalg.copy
func.func private @kept(%x: tensor<3xf32>) -> tensor<3xf32> attributes {pipeline.kept = "softmax"} {
  %0 = linalg.copy ins(%x : tensor<3xf32>) outs(%x : tensor<3xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
