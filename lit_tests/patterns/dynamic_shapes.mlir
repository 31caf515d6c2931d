// RUN: pipeline opt --split-input-file --optimize %s | FileCheck %s

// CHECK-LABEL: @pair
// CHECK-NEXT: return %arg0
!q = !quant.uniform<i8:f32:1, {0.5, 1.0:3, 2.0, 4.0}>
func.func @pair(%q: tensor<?x4x!q>) -> tensor<?x4x!q> {
  %0 = quant.dcast %q : tensor<?x4x!q> to tensor<?x4xf32>
  %1 = quant.qcast %0 : tensor<?x4xf32> to tensor<?x4x!q>
  return %1 : tensor<?x4x!q>
}

// -----

// What only asks for a size keeps no float tensor alive.
// CHECK-LABEL: @sizes_come_from_the_codes
// CHECK-NOT: xf32
// CHECK: linalg.transpose ins(%{{.*}} : tensor<?x4xi8>)
// CHECK: tensor.pad {{.*}} low[0, %arg1] high[0, 2]
// CHECK-NOT: xf32
// CHECK: return
!q = !quant.uniform<i8:f32, 0.5:3>
func.func @sizes_come_from_the_codes(%q: tensor<?x4x!q>, %low: index) -> (tensor<?x!q>, index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %0 = quant.dcast %q : tensor<?x4x!q> to tensor<?x4xf32>
  %rows = tensor.dim %0, %c0 : tensor<?x4xf32>
  %empty = tensor.empty(%rows) : tensor<4x?xf32>
  %1 = linalg.transpose ins(%0 : tensor<?x4xf32>) outs(%empty : tensor<4x?xf32>) permutation = [1, 0]
  %2 = tensor.pad %1 low[0, %low] high[0, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<4x?xf32> to tensor<4x?xf32>
  %3 = tensor.collapse_shape %2 [[0, 1]] : tensor<4x?xf32> into tensor<?xf32>
  %size = tensor.dim %3, %c0 : tensor<?xf32>
  %4 = quant.qcast %3 : tensor<?xf32> to tensor<?x!q>
  return %4, %size : tensor<?x!q>, index
}

// -----

// CHECK-LABEL: @requantize
// CHECK: linalg.generic {doc = "requantize"{{.*}} ins(%{{.*}} : tensor<?x4xi8>)
!a = !quant.uniform<i8:f32, 0.1>
!b = !quant.uniform<i8:f32, 0.3>
func.func @requantize(%q: tensor<?x4x!a>) -> tensor<?x4x!b> {
  %0 = quant.dcast %q : tensor<?x4x!a> to tensor<?x4xf32>
  %1 = quant.qcast %0 : tensor<?x4xf32> to tensor<?x4x!b>
  return %1 : tensor<?x4x!b>
}

// -----

// CHECK-LABEL: @raise_and_drop_clamp
// CHECK-NEXT: quant.qcast %arg0 {{.*}} to tensor<?x!quant.uniform<i8:f32, 5.000000e-01:-128>>
// CHECK-NEXT: quant.scast
// CHECK-NEXT: return
func.func @raise_and_drop_clamp(%x: tensor<?xf32>, %out: tensor<?xi8>) -> tensor<?xi8> {
  %zero = arith.constant 0.0 : f32
  %scale = arith.constant 0.5 : f32
  %low = arith.constant -128.0 : f32
  %high = arith.constant 127.0 : f32
  %relu = linalg.map ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) (%in: f32, %old: f32) {
    %0 = arith.maximumf %in, %zero : f32
    linalg.yield %0 : f32
  }
  %codes = linalg.map ins(%relu : tensor<?xf32>) outs(%out : tensor<?xi8>) (%in: f32, %old: i8) {
    %0 = arith.divf %in, %scale : f32
    %1 = math.roundeven %0 : f32
    %2 = arith.addf %1, %low : f32
    %3 = arith.maximumf %2, %low : f32
    %4 = arith.minimumf %3, %high : f32
    %5 = arith.fptosi %4 : f32 to i8
    linalg.yield %5 : i8
  }
  return %codes : tensor<?xi8>
}

// -----

// CHECK-LABEL: @split_cat
// CHECK: quant.qcast %arg1
// CHECK-DAG: tensor.concat {{.*}} -> tensor<?x4xi8>
// CHECK-DAG: tensor.concat {{.*}} -> tensor<?x4xf32>
!q = !quant.uniform<i8:f32, 0.5>
!t = tensor<?x4xf32>
func.func @split_cat(%q: tensor<?x4x!q>, %y: !t) -> (!t, tensor<?x4x!q>) {
  %x = quant.dcast %q : tensor<?x4x!q> to !t
  %cat = tensor.concat dim(0) %x, %y : (!t, !t) -> !t
  %0 = quant.qcast %cat : !t to tensor<?x4x!q>
  return %cat, %0 : !t, tensor<?x4x!q>
}

// -----

// CHECK-LABEL: @slices_of_a_cat_and_a_pad
// CHECK-NEXT: return %arg1, %arg0
!t = tensor<?xf32>
func.func @slices_of_a_cat_and_a_pad(%x: !t, %y: !t) -> (!t, !t) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %x, %c0 : !t
  %cat = tensor.concat dim(0) %x, %y : (!t, !t) -> !t
  %all = tensor.dim %cat, %c0 : !t
  %n = affine.apply affine_map<()[all, m] -> (all - m)>()[%all, %m]
  %0 = tensor.extract_slice %cat[%m] [%n] [1] : !t to !t
  %padded = tensor.pad %x low[2] high[1] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : !t to !t
  %1 = tensor.extract_slice %padded[2] [%m] [1] : !t to !t
  return %0, %1 : !t, !t
}

// -----

// CHECK-LABEL: @reshapes_that_undo_each_other
// CHECK-NEXT: return %arg0
!t = tensor<?x?x4xf32>
func.func @reshapes_that_undo_each_other(%x: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : !t
  %n = tensor.dim %x, %c1 : !t
  %0 = tensor.collapse_shape %x [[0, 1], [2]] : !t into tensor<?x4xf32>
  %1 = tensor.expand_shape %0 [[0, 1], [2]] output_shape [%m, %n, 4] : tensor<?x4xf32> into !t
  return %1 : !t
}

// -----

// Equal types do not make equal sizes.
// CHECK-LABEL: @no_copies
// CHECK: tensor.expand_shape
// CHECK: tensor.extract_slice
// CHECK: tensor.pad
// CHECK: tensor.concat
!t = tensor<?x?xf32>
func.func @no_copies(%x: !t, %m: index, %n: index) -> !t {
  %zero = arith.constant 0.0 : f32
  %0 = tensor.collapse_shape %x [[0, 1]] : !t into tensor<?xf32>
  %1 = tensor.expand_shape %0 [[0, 1]] output_shape [%m, %n] : tensor<?xf32> into !t
  %2 = tensor.extract_slice %1[0, 0] [%n, %n] [1, 1] : !t to !t
  %3 = tensor.pad %2 low[0, 0] high[0, %m] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : !t to !t
  %4 = tensor.concat dim(0) %3, %x : (!t, !t) -> !t
  return %4 : !t
}
