// RUN: %explain --integer-ops=fixed-point %s | FileCheck %s

// The sums have a scale of 0.125, so a bias of 1 is 8. A ReLU's bound is the zero point.
// CHECK-LABEL: @bias_and_relu
// CHECK-NOT: xf32>
// CHECK: linalg.matmul {{.*}} -> tensor<4x2xi32>
// CHECK: arith.constant dense<[8, -16]> : tensor<2xi32>
// CHECK: doc = "requantize"
// CHECK-NOT: : f32
// CHECK: arith.addi %in, %in_
// CHECK: arith.shrsi
// CHECK: arith.maxsi %{{.*}}, %c-5_i32
// CHECK-NOT: xf32>
// CHECK: return
!x = !quant.uniform<i8:f32, 0.5>
!w = !quant.uniform<i8:f32, 0.25>
!y = !quant.uniform<i8:f32, 100.0:-5>
!t = tensor<4x2xf32>
func.func @bias_and_relu(%a: tensor<4x8x!x>, %b: tensor<8x2x!w>) -> tensor<4x2x!y> {
  %x = quant.dcast %a : tensor<4x8x!x> to tensor<4x8xf32>
  %w = quant.dcast %b : tensor<8x2x!w> to tensor<8x2xf32>
  %bias = arith.constant dense<[1.0, -2.0]> : tensor<2xf32>
  %empty = tensor.empty() : !t
  %start = linalg.broadcast ins(%bias : tensor<2xf32>) outs(%empty : !t) dimensions = [0]
  // expected-remark @below {{fired: the product now takes codes}}
  %y = linalg.matmul ins(%x, %w : tensor<4x8xf32>, tensor<8x2xf32>) outs(%start : !t) -> !t
  %zeros = arith.constant dense<0.0> : !t
  %relu = arith.maximumf %y, %zeros : !t
  // expected-remark @below {{fired: the codes are now computed in integers alone}}
  %q = quant.qcast %relu : !t to tensor<4x2x!y>
  return %q : tensor<4x2x!y>
}

// -----

// CHECK-LABEL: @a_residual_sum_fits_32_bits
// CHECK-NOT: {{xf32>|i64}}
// CHECK: arith.extsi
// CHECK: arith.extui
// CHECK-NOT: {{xf32>|i64}}
// CHECK: return
!x = !quant.uniform<i8:f32, 0.3:1>
!y = !quant.uniform<u8:f32, 0.7:100>
func.func @a_residual_sum_fits_32_bits(%a: tensor<?x!x>, %b: tensor<?x!y>) -> tensor<?x!y> {
  %x = quant.dcast %a : tensor<?x!x> to tensor<?xf32>
  %y = quant.dcast %b : tensor<?x!y> to tensor<?xf32>
  %sum = arith.addf %x, %y : tensor<?xf32>
  // expected-remark @below {{fired}}
  %q = quant.qcast %sum : tensor<?xf32> to tensor<?x!y>
  return %q : tensor<?x!y>
}

// -----

// CHECK-LABEL: @any_function_of_one_code_is_a_table
// CHECK: %[[TABLE:.*]] = arith.constant dense<[0, 3, -4, -3]> : tensor<4xi8>
// CHECK: tensor.extract %[[TABLE]]
!x = !quant.uniform<i2:f32, 1.0>
!y = !quant.uniform<i8:f32, 0.25>
func.func @any_function_of_one_code_is_a_table(%a: tensor<?x!x>) -> tensor<?x!y> {
  %x = quant.dcast %a : tensor<?x!x> to tensor<?xf32>
  %y = math.tanh %x : tensor<?xf32>
  // expected-remark @below {{fired: the function of codes became a table}}
  %q = quant.qcast %y : tensor<?xf32> to tensor<?x!y>
  return %q : tensor<?x!y>
}

// -----

// CHECK-LABEL: @refusals
// CHECK-COUNT-3: quant.qcast
!q = !quant.uniform<i8:f32, 0.5>
!t = tensor<4xf32>
func.func @refusals(%a: tensor<4x!q>, %b: tensor<4x!q>, %input: !t) -> (tensor<4x!q>, tensor<4x!q>, tensor<4x!q>) {
  %x = quant.dcast %a : tensor<4x!q> to !t
  %y = quant.dcast %b : tensor<4x!q> to !t
  %sum = arith.addf %x, %y : !t
  %bent = math.tanh %sum : !t
  // expected-remark @below {{declined: it stays in floats: math.tanh is not linear in any codes}}
  %0 = quant.qcast %bent : !t to tensor<4x!q>
  %ratio = arith.divf %x, %y : !t
  // expected-remark @below {{declined: it stays in floats: it divides by what is not a constant}}
  %1 = quant.qcast %ratio : !t to tensor<4x!q>
  %2 = quant.qcast %input : !t to tensor<4x!q>
  return %0, %1, %2 : tensor<4x!q>, tensor<4x!q>, tensor<4x!q>
}
