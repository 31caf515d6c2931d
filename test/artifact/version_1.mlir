// The source of version_1.vkm, for the target `portable`. That file must never be compiled again.
#rows = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
!weights = !quant.uniform<i8:f32, 0.5:1>

// Adds x @ W to the total, and returns that product.
func.func @add(%x: tensor<2x4xf32> {pipeline.name = "x"},
               %total: tensor<2x3xf32> {pipeline.state = "total", pipeline.initial = dense<10.0> : tensor<2x3xf32>})
    -> (tensor<2x3xf32>, tensor<2x3xf32> {pipeline.state = "total"}) {
  %codes = arith.constant dense<[[-128, 2, 3], [4, 127, 6], [7, 8, -9], [10, -11, 12]]> : tensor<4x3xi8>
  %q = quant.scast %codes : tensor<4x3xi8> to tensor<4x3x!weights>
  %w = quant.dcast %q : tensor<4x3x!weights> to tensor<4x3xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x3xf32>
  %y = linalg.matmul ins(%x, %w : tensor<2x4xf32>, tensor<4x3xf32>) outs(%zeros : tensor<2x3xf32>) -> tensor<2x3xf32>
  %next = linalg.add ins(%total, %y : tensor<2x3xf32>, tensor<2x3xf32>) outs(%zeros : tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y, %next : tensor<2x3xf32>, tensor<2x3xf32>
}

// Returns rows of the total.
func.func @read(%rows: tensor<3xi64> {pipeline.name = "rows"}, %total: tensor<2x3xf32> {pipeline.state = "total"})
    -> tensor<3x3xf32> {
  %empty = tensor.empty() : tensor<3x3xf32>
  %y = linalg.generic {indexing_maps = [#row, #rows], iterator_types = ["parallel", "parallel"]}
      ins(%rows : tensor<3xi64>) outs(%empty : tensor<3x3xf32>) {
  ^bb0(%row: i64, %out: f32):
    %i = arith.index_cast %row : i64 to index
    %j = linalg.index 1 : index
    %value = tensor.extract %total[%i, %j] : tensor<2x3xf32>
    linalg.yield %value : f32
  } -> tensor<3x3xf32>
  return %y : tensor<3x3xf32>
}
