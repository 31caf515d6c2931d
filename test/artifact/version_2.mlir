// The source of version_2.vkm, for the target `portable`, with x=1..40x4. That file must never be compiled again.

// Returns x @ W, and adds the sums of its columns to the total.
func.func @main(%x: tensor<?x4xf32> {pipeline.name = "x"},
                %total: tensor<3xf32> {pipeline.state = "total", pipeline.initial = dense<10.0> : tensor<3xf32>})
    -> (tensor<?x3xf32>, tensor<3xf32>, tensor<3xf32> {pipeline.state = "total"}) {
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %w = arith.constant dense<[[1.0, 2.0, 3.0], [0.5, 0.0, -1.0], [4.0, -2.0, 0.0], [0.0, 8.0, 1.0]]> : tensor<4x3xf32>
  %rows = tensor.dim %x, %first : tensor<?x4xf32>
  %empty = tensor.empty(%rows) : tensor<?x3xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x3xf32>) -> tensor<?x3xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x4xf32>, tensor<4x3xf32>) outs(%zeros : tensor<?x3xf32>) -> tensor<?x3xf32>
  %next = linalg.reduce { arith.addf } ins(%y : tensor<?x3xf32>) outs(%total : tensor<3xf32>) dimensions = [0]
  return %y, %next, %next : tensor<?x3xf32>, tensor<3xf32>, tensor<3xf32>
}
