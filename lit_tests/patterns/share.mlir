// RUN: %explain --fold-qdq %s | FileCheck %s

// CHECK-LABEL: @equal
// CHECK-NEXT: %[[Q:.*]] = quant.qcast
// CHECK-NEXT: %[[CODES:.*]] = quant.scast %[[Q]]
// CHECK-NEXT: %[[CAT:.*]] = tensor.concat
// CHECK-NEXT: return %[[CAT]], %[[CAT]]
!q = !quant.uniform<i8:f32, 0.5>
func.func @equal(%x: tensor<2xf32>) -> (tensor<4xi8>, tensor<4xi8>) {
  // expected-remark @below {{fired: equal quantizes of one value became one}}
  %q0 = quant.qcast %x : tensor<2xf32> to tensor<2x!q>
  // expected-remark @below {{fired: equal tensors of codes became one}}
  %c0 = quant.scast %q0 : tensor<2x!q> to tensor<2xi8>
  // expected-remark @below {{fired: equal tensors of codes became one}}
  %0 = tensor.concat dim(0) %c0, %c0 : (tensor<2xi8>, tensor<2xi8>) -> tensor<4xi8>
  %q1 = quant.qcast %x : tensor<2xf32> to tensor<2x!q>
  %c1 = quant.scast %q1 : tensor<2x!q> to tensor<2xi8>
  %1 = tensor.concat dim(0) %c1, %c1 : (tensor<2xi8>, tensor<2xi8>) -> tensor<4xi8>
  return %0, %1 : tensor<4xi8>, tensor<4xi8>
}

// -----

// CHECK-LABEL: @other_formula
// CHECK-COUNT-2: quant.qcast
!q = !quant.uniform<i8:f32, 0.3>
func.func @other_formula(%x: tensor<2xf32>) -> (tensor<2x!q>, tensor<2x!q>) {
  // expected-remark @below {{declined: another quantize of this value has the same parameters, but rounds by another formula}}
  %0 = quant.qcast %x : tensor<2xf32> to tensor<2x!q>
  // expected-remark @below {{declined: another quantize of this value has the same parameters, but rounds by another formula}}
  %1 = quant.qcast %x {pipeline.reciprocal} : tensor<2xf32> to tensor<2x!q>
  return %0, %1 : tensor<2x!q>, tensor<2x!q>
}
