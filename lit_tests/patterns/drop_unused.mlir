// RUN: %explain --eliminate-copies %s | FileCheck %s

#each = affine_map<(i) -> (i)>
#one = affine_map<(i) -> ()>

// CHECK-LABEL: @only_the_maximum
// CHECK: ^bb0(%{{[a-z]*}}: f32, %{{[a-z]*}}: f32):
// CHECK-NEXT: arith.maximumf
// CHECK-NEXT: linalg.yield
func.func @only_the_maximum(%x: tensor<4xf32>, %best: tensor<f32>, %at: tensor<index>) -> tensor<f32> {
  // expected-remark @below {{fired: an unread operand or an unused result was removed}}
  %0:2 = linalg.generic {indexing_maps = [#each, #one, #one], iterator_types = ["reduction"]}
      ins(%x : tensor<4xf32>) outs(%best, %at : tensor<f32>, tensor<index>) {
  ^bb0(%in: f32, %old: f32, %old_at: index):
    %i = linalg.index 0 : index
    %wins = arith.cmpf ogt, %in, %old : f32
    %new_at = arith.select %wins, %i, %old_at : index
    %new = arith.maximumf %in, %old : f32
    linalg.yield %new, %new_at : f32, index
  } -> (tensor<f32>, tensor<index>)
  return %0#0 : tensor<f32>
}

// CHECK-LABEL: @only_the_index
// CHECK: linalg.yield %{{.*}} : f32, index
func.func @only_the_index(%x: tensor<4xf32>, %best: tensor<f32>, %at: tensor<index>) -> tensor<index> {
  // expected-remark @below {{declined: an unused result is needed to compute another}}
  %0:2 = linalg.generic {indexing_maps = [#each, #one, #one], iterator_types = ["reduction"]}
      ins(%x : tensor<4xf32>) outs(%best, %at : tensor<f32>, tensor<index>) {
  ^bb0(%in: f32, %old: f32, %old_at: index):
    %i = linalg.index 0 : index
    %wins = arith.cmpf ogt, %in, %old : f32
    %new_at = arith.select %wins, %i, %old_at : index
    %new = arith.maximumf %in, %old : f32
    linalg.yield %new, %new_at : f32, index
  } -> (tensor<f32>, tensor<index>)
  return %0#1 : tensor<index>
}
