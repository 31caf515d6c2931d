// RUN: %explain --fold-qdq %s | FileCheck %s

// CHECK-LABEL: @other_scale
// CHECK: linalg.generic {doc = "requantize"{{.*}} ins(%{{.*}} : tensor<2xi8>) outs(%{{.*}} : tensor<2xi8>)
// CHECK: arith.mulf
// CHECK: arith.divf
// CHECK-NOT: {{quant.|linalg.generic}}
!a = !quant.uniform<i8:f32, 0.1>
!b = !quant.uniform<i8:f32, 0.3>
func.func @other_scale(%codes: tensor<2xi8>) -> tensor<2xi8> {
  %0 = quant.scast %codes : tensor<2xi8> to tensor<2x!a>
  %1 = quant.dcast %0 : tensor<2x!a> to tensor<2xf32>
  // expected-remark @below {{fired: dequantize and quantize became one requantize}}
  %2 = quant.qcast %1 : tensor<2xf32> to tensor<2x!b>
  %3 = quant.scast %2 : tensor<2x!b> to tensor<2xi8>
  return %3 : tensor<2xi8>
}

// -----

// CHECK-LABEL: @same_scale_needs_no_float
// CHECK-NOT: f32
// CHECK: arith.addi
// CHECK: arith.maxsi
// CHECK: arith.minsi
// CHECK-NOT: f32
// CHECK: return
!a = !quant.uniform<i8:f32, 0.1>
!b = !quant.uniform<u8:f32, 0.1:100>
func.func @same_scale_needs_no_float(%codes: tensor<2xi8>) -> tensor<2xi8> {
  %0 = quant.scast %codes : tensor<2xi8> to tensor<2x!a>
  %1 = quant.dcast %0 : tensor<2x!a> to tensor<2xf32>
  // expected-remark @below {{fired: dequantize and quantize became one requantize}}
  %2 = quant.qcast %1 : tensor<2xf32> to tensor<2x!b>
  %3 = quant.scast %2 : tensor<2x!b> to tensor<2xi8>
  return %3 : tensor<2xi8>
}

// -----

// CHECK-LABEL: @float_codes
// CHECK: quant.qcast
!a = !quant.uniform<i8:f32, 0.1>
!b = !quant.uniform<f8E4M3FN:f32, 0.1>
func.func @float_codes(%q: tensor<2x!a>) -> tensor<2x!b> {
  %0 = quant.dcast %q : tensor<2x!a> to tensor<2xf32>
  // expected-remark @below {{declined: their storage types differ}}
  // expected-remark @below {{declined: f8E4M3FN codes cannot leave their quant type}}
  %1 = quant.qcast %0 : tensor<2xf32> to tensor<2x!b>
  return %1 : tensor<2x!b>
}
