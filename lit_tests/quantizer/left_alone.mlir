// RUN: %explain --quantize-model %s | FileCheck %s

// CHECK-LABEL: func @no_layers
// CHECK-NOT:     quant.dcast
!t = tensor<2x2xf32>
func.func @no_layers(%x: !t, %zeros: !t) -> !t {
  %infinite = arith.constant dense<[[1.0, 0x7F800000], [2.0, 3.0]]> : !t
  // expected-remark @+1 {{is left alone: not all its numbers are finite}}
  %0 = linalg.matmul ins(%x, %infinite : !t, !t) outs(%zeros : !t) -> !t
  %triangle = arith.constant dense<[[1.0, 1.0], [0.0, 1.0]]> : !t
  // expected-remark @+1 {{is left alone: it is a mask}}
  %1 = linalg.matmul ins(%0, %triangle : !t, !t) outs(%zeros : !t) -> !t
  %basis = arith.constant {pipeline.exact} dense<[[0.6, 0.8], [-0.8, 0.6]]> : !t
  // expected-remark @+1 {{is left alone: its numbers are marked as exact}}
  %2 = linalg.matmul ins(%1, %basis : !t, !t) outs(%zeros : !t) -> !t
  %passed = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !t
  // expected-remark @+1 {{is left alone: it goes to an op that is kept whole}}
  %3 = func.call @kept(%2, %passed, %zeros) : (!t, !t, !t) -> !t
  // What a sum starts from is no factor of it.
  %bias = arith.constant dense<[[5.0, 6.0], [7.0, 8.0]]> : !t
  %4 = linalg.matmul ins(%3, %x : !t, !t) outs(%bias : !t) -> !t
  return %4 : !t
}

func.func private @kept(%x: !t, %w: !t, %zeros: !t) -> !t attributes {pipeline.kept = "linear"} {
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%zeros : !t) -> !t
  return %y : !t
}

// -----

// CHECK-LABEL: func @quantized
// CHECK-NEXT:    arith.constant dense<{{\[\[}}1, 2], [3, 4]]> : tensor<2x2xi8>
!t = tensor<2x2xf32>
!q = !quant.uniform<i8:f32, 0.5>
func.func @quantized(%x: !t, %zeros: !t) -> !t {
  %codes = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %q = quant.scast %codes : tensor<2x2xi8> to tensor<2x2x!q>
  %w = quant.dcast %q : tensor<2x2x!q> to !t
  // expected-remark @+1 {{is left alone: its weights are already quantized}}
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%zeros : !t) -> !t
  return %y : !t
}
