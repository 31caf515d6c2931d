// RUN: %backend --insert-checks %s | FileCheck %s

// CHECK-LABEL: func @unknown_divisor(
// CHECK: ^bb0(%[[X:.*]]: i32, %[[DIVISOR:.*]]: i32, %{{.*}}: i32):
// CHECK: %[[OK:.*]] = arith.cmpi ne, %[[DIVISOR]]
// CHECK-NEXT: cf.assert %[[OK]], "an integer is divided by zero"
// CHECK-NEXT: arith.divsi %[[X]], %[[DIVISOR]]
func.func @unknown_divisor(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %quotients = arith.divsi %x, %y : tensor<4xi32>
  return %quotients : tensor<4xi32>
}

// -----

// Declined: none of these divisors is zero.
// CHECK-LABEL: func @known_divisor(
// CHECK-NOT: cf.assert
func.func @known_divisor(%x: tensor<2xi32>) -> tensor<2xi32> {
  %divisors = arith.constant dense<[3, -5]> : tensor<2xi32>
  %quotients = arith.divsi %x, %divisors : tensor<2xi32>
  return %quotients : tensor<2xi32>
}

// -----

// The model's assertions share one op, and so one dispatch. A repeated one is dropped.
// CHECK-LABEL: func @assertions(
// CHECK: pipeline.role = "check"
// CHECK-NEXT: ^bb0
// CHECK-NEXT: cf.assert %{{.*}}, "first"
// CHECK-NEXT: cf.assert %{{.*}}, "second"
// CHECK-NOT: cf.assert
func.func @assertions(%a: tensor<i1>, %b: tensor<i1>) -> tensor<i1> {
  %first = tensor.extract %a[] : tensor<i1>
  %second = tensor.extract %b[] : tensor<i1>
  cf.assert %first, "first"
  cf.assert %second, "second"
  cf.assert %first, "again"
  return %a : tensor<i1>
}
