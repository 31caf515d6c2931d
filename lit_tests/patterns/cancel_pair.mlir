// RUN: %explain --fold-qdq=requantize=false %s | FileCheck %s

// CHECK-LABEL: @shape_ops_are_replayed
// CHECK-SAME: (%[[CODES:.*]]: tensor<4x3xi8>)
// CHECK: %[[SLICE:.*]] = tensor.extract_slice %[[CODES]][1, 0] [2, 3] [1, 1]
// CHECK-NEXT: %[[FLAT:.*]] = tensor.collapse_shape %[[SLICE]]
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant -5 : i8
// CHECK-NEXT: %[[PADDED:.*]] = tensor.pad %[[FLAT]]
// CHECK: tensor.yield %[[ZERO]]
// CHECK-NOT: quant.
// CHECK: return %[[PADDED]]
!q = !quant.uniform<i8:f32, 0.1:-5>
func.func @shape_ops_are_replayed(%codes: tensor<4x3xi8>) -> tensor<7xi8> {
  %0 = quant.scast %codes : tensor<4x3xi8> to tensor<4x3x!q>
  %1 = quant.dcast %0 : tensor<4x3x!q> to tensor<4x3xf32>
  %2 = tensor.extract_slice %1[1, 0] [2, 3] [1, 1] : tensor<4x3xf32> to tensor<2x3xf32>
  %3 = tensor.collapse_shape %2 [[0, 1]] : tensor<2x3xf32> into tensor<6xf32>
  %zero = arith.constant 0.0 : f32
  %4 = tensor.pad %3 low[1] high[0] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : tensor<6xf32> to tensor<7xf32>
  // expected-remark @below {{fired: dequantize and quantize cancelled, with 3 ops replayed on the codes}}
  %5 = quant.qcast %4 : tensor<7xf32> to tensor<7x!q>
  %6 = quant.scast %5 : tensor<7x!q> to tensor<7xi8>
  return %6 : tensor<7xi8>
}

// -----

// CHECK-LABEL: @narrow_codes_from_a_quantize
// CHECK-NEXT: %[[Q:.*]] = quant.qcast
// CHECK-NEXT: return %[[Q]]
!q = !quant.uniform<i8<-127:127>:f32, 0.1>
func.func @narrow_codes_from_a_quantize(%x: tensor<2xf32>) -> tensor<2x!q> {
  %0 = quant.qcast %x : tensor<2xf32> to tensor<2x!q>
  %1 = quant.dcast %0 : tensor<2x!q> to tensor<2xf32>
  // expected-remark @below {{fired: dequantize and quantize cancelled}}
  %2 = quant.qcast %1 : tensor<2xf32> to tensor<2x!q>
  return %2 : tensor<2x!q>
}

// -----

// CHECK-LABEL: @four_bit_floats
// CHECK-NEXT: %[[SLICE:.*]] = tensor.extract_slice
// CHECK-NEXT: return %[[SLICE]]
!q = !quant.uniform<f4E2M1FN:f32, 0.1>
func.func @four_bit_floats(%q: tensor<4x!q>) -> tensor<2x!q> {
  %0 = quant.dcast %q : tensor<4x!q> to tensor<4xf32>
  %1 = tensor.extract_slice %0[1] [2] [1] : tensor<4xf32> to tensor<2xf32>
  // expected-remark @below {{fired: dequantize and quantize cancelled, with 1 op replayed on the codes}}
  %2 = quant.qcast %1 : tensor<2xf32> to tensor<2x!q>
  return %2 : tensor<2x!q>
}

// -----

// CHECK-LABEL: @other_parameters
// CHECK-COUNT-4: quant.qcast
!q = !quant.uniform<i8:f32, 0.1>
!unsigned = !quant.uniform<u8:f32, 0.1>
!narrow = !quant.uniform<i8<-127:127>:f32, 0.1>
!shifted = !quant.uniform<i8:f32, 0.1:1>
!coarse = !quant.uniform<i8:f32, 0.2>
func.func @other_parameters(%q: tensor<2x!q>)
    -> (tensor<2x!unsigned>, tensor<2x!narrow>, tensor<2x!shifted>, tensor<2x!coarse>) {
  %x = quant.dcast %q : tensor<2x!q> to tensor<2xf32>
  // expected-remark @below {{declined: their storage types differ}}
  %0 = quant.qcast %x : tensor<2xf32> to tensor<2x!unsigned>
  // expected-remark @below {{declined: the quantize may clamp to [-127, 127]}}
  %1 = quant.qcast %x : tensor<2xf32> to tensor<2x!narrow>
  // expected-remark @below {{declined: their zero points differ}}
  %2 = quant.qcast %x : tensor<2xf32> to tensor<2x!shifted>
  // expected-remark @below {{declined: their scales differ}}
  %3 = quant.qcast %x : tensor<2xf32> to tensor<2x!coarse>
  return %0, %1, %2, %3 : tensor<2x!unsigned>, tensor<2x!narrow>, tensor<2x!shifted>, tensor<2x!coarse>
}

// -----

// CHECK-LABEL: @wide_codes
// CHECK: quant.qcast
!q = !quant.uniform<i32:f32, 0.1>
func.func @wide_codes(%q: tensor<2x!q>) -> tensor<2x!q> {
  %x = quant.dcast %q : tensor<2x!q> to tensor<2xf32>
  // expected-remark @below {{declined: f32 does not keep every code apart}}
  %0 = quant.qcast %x : tensor<2xf32> to tensor<2x!q>
  return %0 : tensor<2x!q>
}

// -----

// CHECK-LABEL: @each_channel_pads_with_its_own_zero_point
// CHECK: %[[ZEROS:.*]] = arith.constant dense<[1, -2]> : tensor<2xi8>
// CHECK: tensor.pad %arg0
// CHECK-NEXT: ^bb0(%[[CHANNEL:.*]]: index, %{{.*}}: index)
// CHECK-NEXT: tensor.extract %[[ZEROS]][%[[CHANNEL]]]
// CHECK-NOT: f32
!q = !quant.uniform<i8:f32:0, {1.0:1, 0.5:-2}>
func.func @each_channel_pads_with_its_own_zero_point(%codes: tensor<2x2xi8>) -> tensor<2x3xi8> {
  %zero = arith.constant 0.0 : f32
  %0 = quant.scast %codes : tensor<2x2xi8> to tensor<2x2x!q>
  %1 = quant.dcast %0 : tensor<2x2x!q> to tensor<2x2xf32>
  %2 = tensor.pad %1 low[0, 1] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<2x2xf32> to tensor<2x3xf32>
  // expected-remark @below {{fired: dequantize and quantize cancelled, with 1 op replayed on the codes}}
  %3 = quant.qcast %2 : tensor<2x3xf32> to tensor<2x3x!q>
  %4 = quant.scast %3 : tensor<2x3x!q> to tensor<2x3xi8>
  return %4 : tensor<2x3xi8>
}

// -----

// A pair cancels inside a loop, but a move ahead of the loop is not replayed in it.
// CHECK-LABEL: @loop
// CHECK: linalg.transpose {{.*}} tensor<2x2xf32>
// CHECK: scf.for
// CHECK-NOT: linalg.transpose
// CHECK-COUNT-1: quant.qcast
// CHECK-NOT: quant.qcast
!q = !quant.uniform<i8:f32, 0.5>
!codes = tensor<2x2x!q>
func.func @loop(%x: !codes, %out: tensor<2x2xf32>, %n: index) -> (!codes, !codes) {
  %0 = quant.dcast %x : !codes to tensor<2x2xf32>
  %1 = linalg.transpose ins(%0 : tensor<2x2xf32>) outs(%out : tensor<2x2xf32>) permutation = [1, 0]
  %last:2 = scf.for %i = %n to %n step %n iter_args(%a = %x, %b = %x) -> (!codes, !codes) {
    %2 = quant.qcast %1 : tensor<2x2xf32> to !codes
    %3 = quant.dcast %a : !codes to tensor<2x2xf32>
    // expected-remark @below {{fired: dequantize and quantize cancelled}}
    %4 = quant.qcast %3 : tensor<2x2xf32> to !codes
    scf.yield %2, %4 : !codes, !codes
  }
  return %last#0, %last#1 : !codes, !codes
}
