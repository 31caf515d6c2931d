// RUN: pipeline opt %s --load-pass-plugin %S/lookup.py --lookup --explain --verify-diagnostics -o %t
// RUN: pipeline opt %t --optimize | FileCheck %s

// The optimiser then moves Q above the lookup, so only the table is quantized.
// CHECK-LABEL: @activation
// CHECK: math.tanh
// CHECK: quant.qcast %{{.*}} : tensor<256xf32>
// CHECK: tensor.extract %{{.*}} : tensor<256xi8>
// CHECK-NOT: quant.qcast
!in = !quant.uniform<i8:f32, 0.03125:5>
!out = !quant.uniform<i8:f32, 0.0078125>
#each = {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
func.func @activation(%codes: tensor<?x64x!in>, %empty: tensor<?x64xf32>) -> tensor<?x64x!out> {
  %x = quant.dcast %codes : tensor<?x64x!in> to tensor<?x64xf32>
  // expected-remark @below {{lookup fired: it became a table of 256 results}}
  %y = linalg.generic #each ins(%x : tensor<?x64xf32>) outs(%empty : tensor<?x64xf32>) {
  ^bb0(%element: f32, %old: f32):
    %0 = math.tanh %element : f32
    linalg.yield %0 : f32
  } -> tensor<?x64xf32>
  %q = quant.qcast %y : tensor<?x64xf32> to tensor<?x64x!out>
  return %q : tensor<?x64x!out>
}

// CHECK-LABEL: @a_scale_for_each_row
// CHECK-NOT: tensor.extract
!rows = !quant.uniform<i8:f32:0, {0.5, 0.25}>
func.func @a_scale_for_each_row(%codes: tensor<2x64x!rows>, %empty: tensor<2x64xf32>) -> tensor<2x64xf32> {
  %x = quant.dcast %codes : tensor<2x64x!rows> to tensor<2x64xf32>
  // expected-remark @below {{lookup declined: its input has no 8-bit codes with one constant scale}}
  %y = linalg.generic #each ins(%x : tensor<2x64xf32>) outs(%empty : tensor<2x64xf32>) {
  ^bb0(%element: f32, %old: f32):
    %0 = math.tanh %element : f32
    linalg.yield %0 : f32
  } -> tensor<2x64xf32>
  return %y : tensor<2x64xf32>
}
