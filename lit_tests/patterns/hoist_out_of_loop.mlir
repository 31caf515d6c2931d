// RUN: %explain --hoist-quantize %s | FileCheck %s

// The cat stays out of the loops, and the quantize of what is carried stays in.
// CHECK-LABEL: @invariant
// CHECK: tensor.concat {{.*}} -> tensor<4xi8>
// CHECK: scf.for
// CHECK-NEXT: scf.if
// CHECK-NOT: quant.qcast
// CHECK: } else {
// CHECK-NEXT: quant.qcast
!q = !quant.uniform<i8:f32, 0.5>
func.func @invariant(%x: tensor<2xf32>, %y: tensor<2xf32>, %first: tensor<4xf32>, %n: index, %flag: i1) -> tensor<4xf32> {
  %both = tensor.concat dim(0) %x, %y : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %last = scf.for %i = %n to %n step %n iter_args(%carried = %first) -> tensor<4xf32> {
    %either = scf.if %flag -> tensor<4x!q> {
      // expected-remark @+2 {{fired: the quantize moved ahead of the loop}}
      // expected-remark @+1 {{fired: the cat now joins codes}}
      %0 = quant.qcast %both : tensor<4xf32> to tensor<4x!q>
      scf.yield %0 : tensor<4x!q>
    } else {
      %1 = quant.qcast %carried : tensor<4xf32> to tensor<4x!q>
      scf.yield %1 : tensor<4x!q>
    }
    %next = quant.dcast %either : tensor<4x!q> to tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %last : tensor<4xf32>
}
