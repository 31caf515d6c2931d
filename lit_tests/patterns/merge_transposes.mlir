// RUN: %explain --eliminate-copies %s | FileCheck %s

// CHECK-LABEL: @there_and_back
// CHECK-SAME: (%[[X:.*]]: tensor<2x2x2xf32>)
// CHECK-NEXT: return %[[X]]
!t = tensor<2x2x2xf32>
func.func @there_and_back(%x: !t) -> !t {
  %0 = linalg.transpose ins(%x : !t) outs(%x : !t) permutation = [1, 2, 0]
  // expected-remark @below {{fired: two transposes were merged}}
  %1 = linalg.generic {indexing_maps = [affine_map<(a, b, c) -> (a, b, c)>, affine_map<(a, b, c) -> (c, a, b)>],
                       iterator_types = ["parallel", "parallel", "parallel"]} ins(%0 : !t) outs(%x : !t) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> !t
  return %1 : !t
}

// -----

// CHECK-LABEL: @twice_onward
// CHECK: linalg.transpose {{.*}} permutation = [2, 0, 1]
// CHECK-NEXT: return
!t = tensor<2x2x2xf32>
func.func @twice_onward(%x: !t) -> !t {
  %0 = linalg.transpose ins(%x : !t) outs(%x : !t) permutation = [1, 2, 0]
  // expected-remark @below {{fired: two transposes were merged}}
  %1 = linalg.transpose ins(%0 : !t) outs(%x : !t) permutation = [1, 2, 0]
  return %1 : !t
}

// -----

// CHECK-LABEL: @shared
// CHECK-COUNT-2: permutation = [1, 2, 0]
!t = tensor<2x2x2xf32>
func.func @shared(%x: !t) -> (!t, !t) {
  %0 = linalg.transpose ins(%x : !t) outs(%x : !t) permutation = [1, 2, 0]
  // expected-remark @below {{declined: the transposes do not cancel, and the first has other users}}
  %1 = linalg.transpose ins(%0 : !t) outs(%x : !t) permutation = [1, 2, 0]
  return %0, %1 : !t, !t
}
