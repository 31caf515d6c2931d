// Two quantized layers. The first has int8 inputs and weights, and the second has 4-bit weights in groups.
!input = !quant.uniform<i8:f32, 0.025:3>
!hidden = !quant.uniform<i8:f32, 0.02:-128>
!per_channel = !quant.uniform<i8:f32:1, {0.0031, 0.0049, 0.0032, 0.0036, 0.0078, 0.0063, 0.0051, 0.0056}>
!in_groups = !quant.uniform<i4:f32:{0:4, 1:1}, {{0.082, 0.051, 0.065, 0.071}, {0.051, 0.061, 0.076, 0.085}}>

func.func @main(%x: tensor<2x16xf32> {pipeline.name = "x"}) -> (tensor<2x4xf32> {pipeline.name = "y"}) {
  %zero = arith.constant 0.0 : f32

  %x_codes = quant.qcast %x : tensor<2x16xf32> to tensor<2x16x!input>
  %x_values = quant.dcast %x_codes : tensor<2x16x!input> to tensor<2x16xf32>
  %w1_bits = arith.constant dense<[
    [113, 32, 47, 101, 20, 70, 85, -70], [-113, -51, -55, 95, 105, -126, 0, 82],
    [-94, 76, -97, -8, 81, -50, -40, -57], [56, -63, 125, -14, -6, 1, 21, 14],
    [2, 126, 78, 75, 51, 31, -41, 125], [-9, -73, 88, -87, 91, 29, -98, -116],
    [-14, -118, -91, 4, 120, -9, 79, 106], [82, 33, -15, 4, -60, -1, -31, -64],
    [126, -124, -103, -78, 120, 49, 97, -76], [56, -33, -3, -127, 30, 84, 42, -88],
    [9, -59, 119, 97, -80, 2, 112, 89], [53, 36, -117, 62, -7, -104, -65, 10],
    [58, 2, 29, 95, 47, -35, 37, 25], [-100, -112, 41, -29, 25, -45, -70, -89],
    [-30, 81, -25, -31, 19, 122, -27, 23], [-15, 27, -14, 35, 12, 45, 116, -89]]> : tensor<16x8xi8>
  %w1_codes = quant.scast %w1_bits : tensor<16x8xi8> to tensor<16x8x!per_channel>
  %w1 = quant.dcast %w1_codes : tensor<16x8x!per_channel> to tensor<16x8xf32>
  %h_empty = tensor.empty() : tensor<2x8xf32>
  %h_zeros = linalg.fill ins(%zero : f32) outs(%h_empty : tensor<2x8xf32>) -> tensor<2x8xf32>
  %h = linalg.matmul ins(%x_values, %w1 : tensor<2x16xf32>, tensor<16x8xf32>)
    outs(%h_zeros : tensor<2x8xf32>) -> tensor<2x8xf32>

  // The quantize's range starts at zero, so this ReLU is one that the optimiser drops.
  %relu = linalg.generic {
      indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (m, n)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%h : tensor<2x8xf32>) outs(%h_empty : tensor<2x8xf32>) {
  ^bb0(%value: f32, %unused: f32):
    %positive = arith.maximumf %value, %zero : f32
    linalg.yield %positive : f32
  } -> tensor<2x8xf32>
  %h_codes = quant.qcast %relu : tensor<2x8xf32> to tensor<2x8x!hidden>
  %h_values = quant.dcast %h_codes : tensor<2x8x!hidden> to tensor<2x8xf32>

  %w2_bits = arith.constant dense<[
    [0, -1, -3, -5], [-8, -2, 5, -7], [-2, 7, 7, -5], [-8, 2, -8, -4],
    [-1, 5, -7, 2], [0, -6, 5, 5], [-1, 7, 1, 6], [7, 1, -4, -6]]> : tensor<8x4xi4>
  %w2_codes = quant.scast %w2_bits : tensor<8x4xi4> to tensor<8x4x!in_groups>
  %w2 = quant.dcast %w2_codes : tensor<8x4x!in_groups> to tensor<8x4xf32>
  %y_empty = tensor.empty() : tensor<2x4xf32>
  %y_zeros = linalg.fill ins(%zero : f32) outs(%y_empty : tensor<2x4xf32>) -> tensor<2x4xf32>
  %y = linalg.matmul ins(%h_values, %w2 : tensor<2x8xf32>, tensor<8x4xf32>)
    outs(%y_zeros : tensor<2x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
