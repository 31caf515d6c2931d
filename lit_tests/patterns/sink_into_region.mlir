// RUN: %explain --sink-dequantize %s | FileCheck %s
// RUN: pipeline opt --optimize --lower-quant --target amd --select-kernels %s | FileCheck %s --check-prefix=KERNELS

// The transpose stays ahead of the loop, on codes. The sum keeps the first dequantize.
// CHECK-LABEL: @keys
// CHECK: %[[CODES:.*]] = linalg.transpose {{.*}} tensor<32x32xi8>
// CHECK: %[[FLOATS:.*]] = quant.dcast
// CHECK: scf.for
// CHECK: %[[QUANTIZED:.*]] = quant.scast %[[CODES]]
// CHECK-NEXT: %[[KEYS:.*]] = quant.dcast %[[QUANTIZED]]
// CHECK-NEXT: linalg.matmul ins(%{{.*}}, %[[KEYS]] :
// CHECK-NEXT: linalg.add ins(%{{.*}}, %[[FLOATS]] :

// KERNELS: pipeline.kernel = "linear_w8a8"
// KERNELS-NOT: pipeline.kernel = "linear_f32"
!q = !quant.uniform<i8:f32, 0.5>
!t = tensor<32x32xf32>
func.func @keys(%codes: tensor<32x32xi8>, %first: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %zeros = arith.constant dense<0.0> : !t
  %0 = quant.scast %codes : tensor<32x32xi8> to tensor<32x32x!q>
  // expected-remark @+2 {{fired: the dequantize moved below the transpose}}
  // expected-remark @+1 {{fired: the dequantize joined its matmul or convolution}}
  %1 = quant.dcast %0 : tensor<32x32x!q> to !t
  %keys = linalg.transpose ins(%1 : !t) outs(%zeros : !t) permutation = [1, 0]
  %last = scf.for %i = %c0 to %c9 step %c1 iter_args(%carried = %first) -> !t {
    %2 = quant.qcast %carried : !t to tensor<32x32x!q>
    %3 = quant.dcast %2 : tensor<32x32x!q> to !t
    %4 = linalg.matmul ins(%3, %keys : !t, !t) outs(%zeros : !t) -> !t
    %5 = linalg.add ins(%4, %keys : !t, !t) outs(%zeros : !t) -> !t
    scf.yield %5 : !t
  }
  return %last : !t
}
