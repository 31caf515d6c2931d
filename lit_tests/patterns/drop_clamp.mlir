// RUN: %explain --fold-qdq %s | FileCheck %s

// CHECK-LABEL: @relu
// CHECK-SAME: (%[[X:.*]]: tensor<4xf32>)
// CHECK: %[[RELU:.*]] = linalg.generic
// CHECK: quant.qcast %[[X]] : {{.*}}:-128>
// CHECK: quant.qcast %[[RELU]]
#id = affine_map<(i) -> (i)>
!from_zero = !quant.uniform<i8:f32, 0.1:-128>
!symmetric = !quant.uniform<i8:f32, 0.1>
func.func @relu(%x: tensor<4xf32>) -> (tensor<4x!from_zero>, tensor<4x!symmetric>) {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4xf32>
  %relu = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%empty : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    %positive = arith.cmpf ugt, %in, %zero : f32
    %y = arith.select %positive, %in, %zero : f32
    linalg.yield %y : f32
  } -> tensor<4xf32>
  // expected-remark @below {{fired: the quantize's range implies the clamp}}
  %0 = quant.qcast %relu : tensor<4xf32> to tensor<4x!from_zero>
  // expected-remark @below {{declined: the quantize does not saturate at the clamp's bound 0}}
  %1 = quant.qcast %relu : tensor<4xf32> to tensor<4x!symmetric>
  return %0, %1 : tensor<4x!from_zero>, tensor<4x!symmetric>
}

// -----

// CHECK-LABEL: @upper_bound
// CHECK-SAME: (%[[X:.*]]: tensor<4xf32>)
// CHECK: %[[CLAMPED:.*]] = arith.minimumf
// CHECK: quant.qcast %[[X]] : {{.*}}2.000000e-02
// CHECK: quant.qcast %[[CLAMPED]]
!to_5 = !quant.uniform<u8:f32, 0.02>
!to_25 = !quant.uniform<u8:f32, 0.1>
func.func @upper_bound(%x: tensor<4xf32>) -> (tensor<4x!to_5>, tensor<4x!to_25>) {
  %six = arith.constant dense<6.0> : tensor<4xf32>
  %clamped = arith.minimumf %x, %six : tensor<4xf32>
  // expected-remark @below {{fired: the quantize's range implies the clamp}}
  %0 = quant.qcast %clamped : tensor<4xf32> to tensor<4x!to_5>
  // expected-remark @below {{declined: the quantize does not saturate at the clamp's bound 6}}
  %1 = quant.qcast %clamped : tensor<4xf32> to tensor<4x!to_25>
  return %0, %1 : tensor<4x!to_5>, tensor<4x!to_25>
}
