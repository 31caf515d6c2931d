// RUN: %backend --settle-scatters %s | FileCheck %s

// The updates' numbers are scattered first. Each update then takes the value of the one that won its place.
// CHECK-LABEL: func @two_words(
// CHECK: %[[WINNERS:.*]] = tensor.scatter {{.*}} -> tensor<8xi32>
// CHECK: tensor.extract %[[WINNERS]]
// CHECK: tensor.scatter {{.*}} -> tensor<8xi64>
func.func @two_words(%updates: tensor<3x1xi64>, %table: tensor<8xi64>, %places: tensor<3x1xi32>) -> tensor<8xi64> {
  %updated = tensor.scatter %updates into %table[%places] scatter_dims([0]) unique
    : (tensor<3x1xi64>, tensor<8xi64>, tensor<3x1xi32>) -> tensor<8xi64>
  return %updated : tensor<8xi64>
}

// -----

// Declined: one word is written whole.
// CHECK-LABEL: func @one_word(
// CHECK-NEXT: tensor.scatter
// CHECK-NEXT: return
func.func @one_word(%updates: tensor<3x1xf32>, %table: tensor<8xf32>, %places: tensor<3x1xi32>) -> tensor<8xf32> {
  %updated = tensor.scatter %updates into %table[%places] scatter_dims([0]) unique
    : (tensor<3x1xf32>, tensor<8xf32>, tensor<3x1xi32>) -> tensor<8xf32>
  return %updated : tensor<8xf32>
}
