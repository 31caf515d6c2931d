// RUN: %explain --sink-dequantize %s | FileCheck %s

// CHECK-LABEL: @whole_blocks_are_sliced
// CHECK: tensor.extract_slice {{.*}} to tensor<4xi4>
// CHECK: quant.dcast {{.*}}!quant.uniform<i4:f32:{0:2}, {2.000000e+00, 4.000000e+00}>
!q = !quant.uniform<i4:f32:{0:2}, {1.0, 2.0, 4.0}>
func.func @whole_blocks_are_sliced(%q: tensor<6x!q>) -> tensor<4xf32> {
  // expected-remark @below {{fired: the dequantize moved below the slice}}
  %x = quant.dcast %q : tensor<6x!q> to tensor<6xf32>
  %0 = tensor.extract_slice %x[2] [4] [1] : tensor<6xf32> to tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: @gather_keeps_its_check
// CHECK: cf.assert
// CHECK: tensor.extract {{.*}} : tensor<100x2xi8>
// CHECK: quant.dcast {{.*}}tensor<3x2x!quant.uniform<i8:f32:1,
// CHECK-NOT: cf.assert
!q = !quant.uniform<i8:f32:1, {1.0, 2.0}>
func.func @gather_keeps_its_check(%table: tensor<100x2x!q>, %ids: tensor<3xindex>) -> tensor<3x2xf32> {
  // expected-remark @below {{fired: the dequantize moved below the gather}}
  %x = quant.dcast %table : tensor<100x2x!q> to tensor<100x2xf32>
  %rows = arith.constant 100 : index
  %empty = tensor.empty() : tensor<3x2xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<3xindex>) outs(%empty : tensor<3x2xf32>) {
  ^bb0(%id: index, %out: f32):
    %ok = arith.cmpi ult, %id, %rows : index
    cf.assert %ok, "no such row"
    %j = linalg.index 1 : index
    %element = tensor.extract %x[%id, %j] : tensor<100x2xf32>
    linalg.yield %element : f32
  } -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}

// -----

// CHECK-LABEL: @gather_op
// CHECK: tensor.gather {{.*}} -> tensor<4x3x2xi8>
// CHECK: quant.dcast {{.*}}tensor<4x3x2x!quant.uniform<i8:f32:2,
!q = !quant.uniform<i8:f32:2, {1.0, 2.0}>
func.func @gather_op(%table: tensor<3x9x2x!q>, %ids: tensor<4x1xindex>) -> tensor<4x3x2xf32> {
  // expected-remark @below {{fired: the dequantize moved below the gather}}
  %x = quant.dcast %table : tensor<3x9x2x!q> to tensor<3x9x2xf32>
  %0 = tensor.gather %x[%ids] gather_dims([1]) : (tensor<3x9x2xf32>, tensor<4x1xindex>) -> tensor<4x3x2xf32>
  return %0 : tensor<4x3x2xf32>
}

// -----

// CHECK-LABEL: @unsigned_maximum
// CHECK: arith.maxui
// CHECK: quant.dcast
!q = !quant.uniform<u8:f32, 0.5:128>
func.func @unsigned_maximum(%q: tensor<2x8x!q>) -> tensor<2xf32> {
  // expected-remark @below {{fired: the dequantize moved below the max pool}}
  %x = quant.dcast %q : tensor<2x8x!q> to tensor<2x8xf32>
  %initial = arith.constant dense<0xFF800000> : tensor<2xf32>
  %0 = linalg.reduce { arith.maximumf } ins(%x : tensor<2x8xf32>) outs(%initial : tensor<2xf32>) dimensions = [1]
  return %0 : tensor<2xf32>
}

// -----

// CHECK-LABEL: @cut_block
// CHECK: tensor.extract_slice {{.*}}f32>
!q = !quant.uniform<i4:f32:{0:2}, {1.0, 2.0, 4.0}>
func.func @cut_block(%q: tensor<6x!q>) -> tensor<3xf32> {
  // expected-remark @below {{declined: the slice cuts the blocks of axis 0}}
  %x = quant.dcast %q : tensor<6x!q> to tensor<6xf32>
  %0 = tensor.extract_slice %x[1] [3] [1] : tensor<6xf32> to tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

// CHECK-LABEL: @filler_between_codes
// CHECK: tensor.yield %{{.*}} : f32
!q = !quant.uniform<i8:f32, 0.5>
func.func @filler_between_codes(%q: tensor<2x!q>) -> tensor<3xf32> {
  // expected-remark @below {{declined: no single code stands for 0.75, which fills the pad}}
  %x = quant.dcast %q : tensor<2x!q> to tensor<2xf32>
  %filler = arith.constant 0.75 : f32
  %0 = tensor.pad %x low[1] high[0] {
  ^bb0(%i: index):
    tensor.yield %filler : f32
  } : tensor<2xf32> to tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

// CHECK-LABEL: @weights_of_a_matmul
// CHECK: linalg.transpose ins(%{{.*}} : tensor<2x2xf32>)
!q = !quant.uniform<i8:f32, 0.5>
func.func @weights_of_a_matmul(%q: tensor<2x2x!q>, %x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  // expected-remark @below {{declined: a matmul or convolution already reads the codes through the transpose}}
  %w = quant.dcast %q : tensor<2x2x!q> to tensor<2x2xf32>
  %0 = linalg.transpose ins(%w : tensor<2x2xf32>) outs(%x : tensor<2x2xf32>) permutation = [1, 0]
  %1 = linalg.matmul ins(%x, %0 : tensor<2x2xf32>, tensor<2x2xf32>) outs(%x : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %1 : tensor<2x2xf32>
}

// -----

// CHECK-LABEL: @wide_broadcast
// CHECK: linalg.broadcast ins(%{{.*}} : tensor<2xf32>)
!q = !quant.uniform<i8:f32, 0.5>
func.func @wide_broadcast(%q: tensor<2x!q>, %out: tensor<9x2xf32>) -> tensor<9x2xf32> {
  // expected-remark @below {{declined: dequantizing after the broadcast would move more bytes}}
  %x = quant.dcast %q : tensor<2x!q> to tensor<2xf32>
  %0 = linalg.broadcast ins(%x : tensor<2xf32>) outs(%out : tensor<9x2xf32>) dimensions = [0]
  return %0 : tensor<9x2xf32>
}
