// RUN: %backend --fold-constants %s | FileCheck %s

// CHECK-LABEL: func @folded(
// CHECK-NEXT: %[[ROOTS:.*]] = arith.constant dense<[2.000000e+00, 3.000000e+00]>
// CHECK-NEXT: return %[[ROOTS]]
func.func @folded() -> tensor<2xf32> {
  %squares = arith.constant dense<[4.0, 9.0]> : tensor<2xf32>
  %roots = math.sqrt %squares : tensor<2xf32>
  return %roots : tensor<2xf32>
}

// -----

// Declined: as floats, these codes would take four times the memory.
// CHECK-LABEL: func @codes(
// CHECK: arith.constant dense<[1, 2, 3, 4]> : tensor<4xi8>
// CHECK: arith.sitofp
func.func @codes() -> tensor<4xf32> {
  %codes = arith.constant dense<[1, 2, 3, 4]> : tensor<4xi8>
  %values = arith.sitofp %codes : tensor<4xi8> to tensor<4xf32>
  return %values : tensor<4xf32>
}

// -----

// A broadcast is not written out: the row is folded, and broadcast again.
// CHECK-LABEL: func @broadcast(
// CHECK: %[[ROW:.*]] = arith.constant dense<[-1.000000e+00, -2.000000e+00]> : tensor<2xf32>
// CHECK: linalg.generic {{.*}} ins(%[[ROW]] : tensor<2xf32>) outs(%{{.*}} : tensor<100x2xf32>)
// CHECK-NOT: arith.negf
func.func @broadcast() -> tensor<100x2xf32> {
  %row = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %empty = tensor.empty() : tensor<100x2xf32>
  %rows = linalg.broadcast ins(%row : tensor<2xf32>) outs(%empty : tensor<100x2xf32>) dimensions = [0]
  %negated = arith.negf %rows : tensor<100x2xf32>
  return %negated : tensor<100x2xf32>
}
