// What the passes cannot reason about, they leave as it is.
// RUN: pipeline opt %s -o %t.before
// RUN: pipeline opt %s --optimize --remove-fake-quant -o %t.after
// RUN: diff %t.before %t.after

#id = affine_map<(i) -> (i)>
!q = !quant.uniform<i8:f32, 0.5>
!odd = !quant.uniform<i3:tf32, 0.5>

func.func private @declared(tensor<4xf32>) -> tensor<4xf32>

func.func @elided_scales(%codes: tensor<4xi8>, %out: tensor<4xf32>) -> tensor<4xf32> {
  %scales = arith.constant dense_resource<__elided__> : tensor<4xf32>
  %x = linalg.generic {indexing_maps = [#id, #id, #id], iterator_types = ["parallel"]}
      ins(%codes, %scales : tensor<4xi8>, tensor<4xf32>) outs(%out : tensor<4xf32>) {
  ^bb0(%code: i8, %scale: f32, %old: f32):
    %0 = arith.sitofp %code : i8 to f32
    %1 = arith.mulf %0, %scale : f32
    linalg.yield %1 : f32
  } -> tensor<4xf32>
  return %x : tensor<4xf32>
}

func.func @other_types(%unranked: tensor<*x!q>, %scalar: !q, %odd: tensor<2x!odd>, %coded: tensor<2x!q, "mine">)
    -> (tensor<*x!q>, !q, tensor<2x!odd>, tensor<2x!q, "mine">) {
  %0 = quant.dcast %unranked : tensor<*x!q> to tensor<*xf32>
  %1 = quant.qcast %0 : tensor<*xf32> to tensor<*x!q>
  %2 = quant.dcast %scalar : !q to f32
  %3 = quant.qcast %2 : f32 to !q
  %4 = quant.dcast %odd : tensor<2x!odd> to tensor<2xtf32>
  %5 = quant.qcast %4 : tensor<2xtf32> to tensor<2x!odd>
  %6 = quant.dcast %coded : tensor<2x!q, "mine"> to tensor<2xf32, "mine">
  %7 = quant.qcast %6 : tensor<2xf32, "mine"> to tensor<2x!q, "mine">
  return %1, %3, %5, %7 : tensor<*x!q>, !q, tensor<2x!odd>, tensor<2x!q, "mine">
}

func.func @buffers(%from: memref<4xcomplex<f32>>, %to: memref<4xcomplex<f32>>, %again: i1) {
  cf.br ^copy
^copy:
  linalg.copy ins(%from : memref<4xcomplex<f32>>) outs(%to : memref<4xcomplex<f32>>)
  linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%from : memref<4xcomplex<f32>>) outs(%to : memref<4xcomplex<f32>>) {
  ^bb0(%in: complex<f32>, %old: complex<f32>):
    linalg.yield %in : complex<f32>
  }
  cf.cond_br %again, ^copy, ^end
^end:
  return
}
