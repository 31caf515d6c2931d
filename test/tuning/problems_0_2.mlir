#map = affine_map<(d0, d1, d2, d3) -> (d0, d1, d3)>
#map1 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map2 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d3, d4)>
#map3 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d2, d3, d4)>
#map4 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2)>
#map5 = affine_map<(d0, d1) -> (d0, d1)>
#map6 = affine_map<(d0, d1, d2) -> (d1, d2)>
#map7 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map8 = affine_map<(d0, d1, d2) -> (0, d1)>
#map9 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map10 = affine_map<(d0, d1, d2, d3) -> (d0, d3, d1)>
#map11 = affine_map<(d0, d1, d2, d3) -> (d1 floordiv 12, d1 mod 12, d3)>
#map12 = affine_map<(d0, d1, d2, d3) -> (0, d1, d3)>
module {
  func.func private @dispatch_2(%arg0: tensor<1xi32> {pipeline.sizes = [["x.shape[2]", 1, 12]]}, %arg1: tensor<2x12x8xf32>, %arg2: tensor<12x12xf32>, %arg3: tensor<1x12xi32>) -> tensor<2x12x8xf32> attributes {pipeline.config = {keys = 4 : i64, lanes = 2 : i64, narrow_indices = false, rows = 2 : i64, run = 4 : i64, team = 1 : i64, uniform_heads = false, variant = "attention", workgroup = 2 : i64}, pipeline.kernel = "attention", pipeline.launch = {features = [], grid = array<i64: 12, 1, 1>, live_grid = ["0 - (0 - s0) // 2 * 2", "1", "1"], min_subgroup = 1 : i64, shader = "kernel.3", shared_memory = 160 : i64, subgroup = 0 : i64, workgroup = 2 : i64}, pipeline.live = [["1 of 1"], ["2 of 2", "s0 of 12", "8 of 8"], ["s0 of 12", "s0 of 12"], ["1 of 1", "s0 of 12"], ["2 of 2", "s0 of 12", "8 of 8"]], pipeline.placements = [{buffer = 1 : i64, layout = {bits = 32 : i64, digits = [array<i64: 0, 1, 1, 1>], is_part = false, offset = 0 : i64}, offset = 2816 : i64}, {buffer = 1 : i64, layout = {bits = 32 : i64, digits = [array<i64: 0, 1, 2, 96>, array<i64: 1, 1, 12, 8>, array<i64: 2, 1, 8, 1>], is_part = false, offset = 0 : i64}, offset = 768 : i64}, {buffer = 0 : i64, layout = {bits = 32 : i64, digits = [array<i64: 0, 1, 12, 12>, array<i64: 1, 1, 12, 1>], is_part = false, offset = 0 : i64}, offset = 0 : i64}, {buffer = 1 : i64, layout = {bits = 32 : i64, digits = [array<i64: 0, 1, 1, 12>, array<i64: 1, 1, 12, 1>], is_part = false, offset = 0 : i64}, offset = 2304 : i64}, {buffer = 1 : i64, layout = {bits = 32 : i64, digits = [array<i64: 0, 1, 2, 96>, array<i64: 1, 1, 12, 8>, array<i64: 2, 1, 8, 1>], is_part = false, offset = 0 : i64}, offset = 1536 : i64}], pipeline.rows = "s0", pipeline.variants = [{pipeline.config = {keys = 4 : i64, lanes = 2 : i64, narrow_indices = false, rows = 1 : i64, run = 4 : i64, team = 1 : i64, uniform_heads = false, variant = "attention", workgroup = 2 : i64}, pipeline.launch = {features = [], grid = array<i64: 2, 1, 1>, live_grid = ["2", "1", "1"], min_subgroup = 1 : i64, shader = "kernel.2", shared_memory = 80 : i64, subgroup = 0 : i64, workgroup = 2 : i64}, pipeline.row_limit = 1 : i64, pipeline.work = {flops = 768 : i64, problem = "attention_f32 2x1x1x1x8x8"}}], pipeline.work = {flops = 9216 : i64, problem = "attention_f32 2x1x12x12x8x8"}} {
    %0 = tensor.empty() : tensor<2x12x1x8xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg1 : tensor<2x12x8xf32>) outs(%0 : tensor<2x12x1x8xf32>) attrs =  {pipeline.live = [["2 of 2", "s0 of 12", "1 of 1", "8 of 8"]], pipeline.role = "operand"} {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x12x1x8xf32>
    %cst = arith.constant {pipeline.live = [["2 of 2", "s0 of 12", "s0 of 12"]]} dense<0.000000e+00> : tensor<2x12x12xf32>
    %2 = linalg.generic {indexing_maps = [#map2, #map3, #map4], iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"]} ins(%1, %1 : tensor<2x12x1x8xf32>, tensor<2x12x1x8xf32>) outs(%cst : tensor<2x12x12xf32>) attrs =  {pipeline.live = [["2 of 2", "s0 of 12", "s0 of 12"]], pipeline.role = "contraction"} {
    ^bb0(%in: f32, %in_6: f32, %out: f32):
      %23 = arith.mulf %in, %in_6 : f32
      %24 = arith.addf %out, %23 : f32
      linalg.yield %24 : f32
    } -> tensor<2x12x12xf32>
    %cst_0 = arith.constant 0.353553355 : f32
    %cst_1 = arith.constant 0xFF800000 : f32
    %c0 = arith.constant 0 : index
    %extracted = tensor.extract %arg0[%c0] : tensor<1xi32>
    %3 = arith.index_cast %extracted : i32 to index
    %4 = tensor.empty() : tensor<2x12x12xf32>
    %5 = tensor.empty() : tensor<1x12xi32>
    %6 = linalg.generic {indexing_maps = [#map5], iterator_types = ["parallel", "parallel"]} outs(%5 : tensor<1x12xi32>) {
    ^bb0(%out: i32):
      %23 = linalg.index 0 : index
      %24 = linalg.index 1 : index
      %c12_i32 = arith.constant 12 : i32
      linalg.yield %c12_i32 : i32
    } -> tensor<1x12xi32>
    %7 = linalg.generic {indexing_maps = [#map6, #map7, #map8, #map7], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg2, %2, %6 : tensor<12x12xf32>, tensor<2x12x12xf32>, tensor<1x12xi32>) outs(%4 : tensor<2x12x12xf32>) attrs =  {pipeline.extent = 2 : i64, pipeline.heads = 1 : i64, pipeline.live = [["2 of 2", "s0 of 12", "12 of 12"]], pipeline.role = "guarded logits"} {
    ^bb0(%in: f32, %in_6: f32, %in_7: i32, %out: f32):
      %23 = arith.mulf %in_6, %cst_0 : f32
      %24 = arith.addf %23, %in : f32
      %25 = linalg.index 2 : index
      %26 = arith.index_cast %25 : index to i32
      %27 = arith.cmpi slt, %26, %in_7 : i32
      %28 = arith.select %27, %24, %cst_1 : f32
      %29 = arith.cmpi ult, %25, %3 : index
      %30 = arith.select %29, %28, %cst_1 : f32
      linalg.yield %30 : f32
    } -> tensor<2x12x12xf32>
    %cst_2 = arith.constant {pipeline.live = [["2 of 2", "s0 of 12"]]} dense<0xFF800000> : tensor<2x12xf32>
    %8 = linalg.generic {indexing_maps = [#map7, #map9], iterator_types = ["parallel", "parallel", "reduction"]} ins(%7 : tensor<2x12x12xf32>) outs(%cst_2 : tensor<2x12xf32>) attrs =  {pipeline.live = [["2 of 2", "s0 of 12"]], pipeline.steps = [["s0 of 12"]]} {
    ^bb0(%in: f32, %out: f32):
      %23 = arith.maximumf %out, %in : f32
      linalg.yield %23 : f32
    } -> tensor<2x12xf32>
    %9 = tensor.empty() : tensor<2x12x12xf32>
    %10 = linalg.generic {indexing_maps = [#map7, #map9, #map7], iterator_types = ["parallel", "parallel", "parallel"]} ins(%7, %8 : tensor<2x12x12xf32>, tensor<2x12xf32>) outs(%9 : tensor<2x12x12xf32>) attrs =  {pipeline.live = [["2 of 2", "s0 of 12", "12 of 12"]]} {
    ^bb0(%in: f32, %in_6: f32, %out: f32):
      %23 = arith.subf %in, %in_6 : f32
      %24 = math.exp %23 : f32
      linalg.yield %24 : f32
    } -> tensor<2x12x12xf32>
    %cst_3 = arith.constant {pipeline.live = [["2 of 2", "s0 of 12"]]} dense<0.000000e+00> : tensor<2x12xf32>
    %11 = linalg.generic {indexing_maps = [#map7, #map9], iterator_types = ["parallel", "parallel", "reduction"]} ins(%10 : tensor<2x12x12xf32>) outs(%cst_3 : tensor<2x12xf32>) attrs =  {pipeline.live = [["2 of 2", "s0 of 12"]]} {
    ^bb0(%in: f32, %out: f32):
      %23 = arith.addf %out, %in : f32
      linalg.yield %23 : f32
    } -> tensor<2x12xf32>
    %12 = tensor.empty() : tensor<2x12x12xf32>
    %13 = linalg.generic {indexing_maps = [#map7, #map9, #map7], iterator_types = ["parallel", "parallel", "parallel"]} ins(%10, %11 : tensor<2x12x12xf32>, tensor<2x12xf32>) outs(%12 : tensor<2x12x12xf32>) attrs =  {pipeline.live = [["2 of 2", "s0 of 12", "12 of 12"]]} {
    ^bb0(%in: f32, %in_6: f32, %out: f32):
      %23 = arith.divf %in, %in_6 : f32
      linalg.yield %23 : f32
    } -> tensor<2x12x12xf32>
    %cst_4 = arith.constant 0.000000e+00 : f32
    %14 = tensor.empty() : tensor<2x12x12xf32>
    %15 = linalg.generic {indexing_maps = [#map7, #map9, #map7], iterator_types = ["parallel", "parallel", "parallel"]} ins(%13, %8 : tensor<2x12x12xf32>, tensor<2x12xf32>) outs(%14 : tensor<2x12x12xf32>) attrs =  {pipeline.live = [["2 of 2", "s0 of 12", "12 of 12"]]} {
    ^bb0(%in: f32, %in_6: f32, %out: f32):
      %23 = arith.cmpf oeq, %in_6, %cst_1 : f32
      %24 = arith.select %23, %cst_4, %in : f32
      linalg.yield %24 : f32
    } -> tensor<2x12x12xf32>
    %16 = tensor.empty() : tensor<2x12x1x12xf32>
    %17 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%15 : tensor<2x12x12xf32>) outs(%16 : tensor<2x12x1x12xf32>) attrs =  {pipeline.live = [["2 of 2", "s0 of 12", "1 of 1", "12 of 12"]], pipeline.role = "operand"} {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x12x1x12xf32>
    %18 = tensor.empty() : tensor<2x8x1x12xf32>
    %19 = linalg.generic {indexing_maps = [#map10, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg1 : tensor<2x12x8xf32>) outs(%18 : tensor<2x8x1x12xf32>) attrs =  {pipeline.live = [["2 of 2", "8 of 8", "1 of 1", "s0 of 12"]], pipeline.role = "operand"} {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x8x1x12xf32>
    %20 = tensor.empty() : tensor<2x8x1x12xf32>
    %21 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%19 : tensor<2x8x1x12xf32>) outs(%20 : tensor<2x8x1x12xf32>) attrs =  {pipeline.role = "operand"} {
    ^bb0(%in: f32, %out: f32):
      %23 = linalg.index 3 : index
      %24 = arith.cmpi ult, %23, %3 : index
      %25 = arith.select %24, %in, %cst_4 : f32
      linalg.yield %25 : f32
    } -> tensor<2x8x1x12xf32>
    %cst_5 = arith.constant {pipeline.live = [["2 of 2", "s0 of 12", "8 of 8"]]} dense<0.000000e+00> : tensor<2x12x8xf32>
    %22 = linalg.generic {indexing_maps = [#map2, #map3, #map4], iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"]} ins(%17, %21 : tensor<2x12x1x12xf32>, tensor<2x8x1x12xf32>) outs(%cst_5 : tensor<2x12x8xf32>) attrs =  {pipeline.live = [["2 of 2", "s0 of 12", "8 of 8"]], pipeline.role = "contraction"} {
    ^bb0(%in: f32, %in_6: f32, %out: f32):
      %23 = arith.mulf %in, %in_6 : f32
      %24 = arith.addf %out, %23 : f32
      linalg.yield %24 : f32
    } -> tensor<2x12x8xf32>
    return %22 : tensor<2x12x8xf32>
  }
  func.func public @call_dispatch_2(%arg0: tensor<1xi32>, %arg1: tensor<2x12x8xf32>, %arg2: tensor<12x12xf32>, %arg3: tensor<1x12xi32>) -> tensor<2x12x8xf32> {
    %0 = call @dispatch_2(%arg0, %arg1, %arg2, %arg3) : (tensor<1xi32>, tensor<2x12x8xf32>, tensor<12x12xf32>, tensor<1x12xi32>) -> tensor<2x12x8xf32>
    return %0 : tensor<2x12x8xf32>
  }
  func.func private @dispatch_3(%arg0: tensor<2x12x8xf32>, %arg1: tensor<1x4x8xf32>, %arg2: tensor<1xi32> {pipeline.sizes = [["x.shape[2]", 1, 12]]}) -> tensor<1x24x4xf32> attributes {pipeline.config = {columns = 4 : i64, depth = 8 : i64, lanes = 1 : i64, narrow_indices = false, packed_dot = false, rows = 4 : i64, square_grid = false, uniform_rows = false, variant = "registers", workgroup = 64 : i64}, pipeline.kernel = "linear_f32", pipeline.launch = {features = [], grid = array<i64: 1, 1, 1>, live_grid = ["1", "1", "1"], min_subgroup = 1 : i64, shader = "kernel.5", shared_memory = 0 : i64, subgroup = 0 : i64, workgroup = 64 : i64}, pipeline.live = [["2 of 2", "s0 of 12", "8 of 8"], ["1 of 1", "4 of 4", "8 of 8"], ["1 of 1"], ["1 of 1", "2 of 2; s0 of 12", "4 of 4"]], pipeline.placements = [{buffer = 1 : i64, layout = {bits = 32 : i64, digits = [array<i64: 0, 1, 2, 96>, array<i64: 1, 1, 12, 8>, array<i64: 2, 1, 8, 1>], is_part = false, offset = 0 : i64}, offset = 1536 : i64}, {buffer = 0 : i64, layout = {bits = 32 : i64, digits = [array<i64: 0, 1, 1, 32>, array<i64: 1, 4, 1, 32>, array<i64: 2, 4, 2, 16>, array<i64: 1, 1, 4, 4>, array<i64: 2, 1, 4, 1>], is_part = false, offset = 0 : i64}, offset = 768 : i64}, {buffer = 1 : i64, layout = {bits = 32 : i64, digits = [array<i64: 0, 1, 1, 1>], is_part = false, offset = 0 : i64}, offset = 2816 : i64}, {buffer = 1 : i64, layout = {bits = 32 : i64, digits = [array<i64: 0, 1, 1, 96>, array<i64: 1, 1, 24, 4>, array<i64: 2, 1, 4, 1>], is_part = false, offset = 0 : i64}, offset = 2304 : i64}], pipeline.rows = "s0 * 2", pipeline.variants = [{pipeline.config = {across = 4 : i64, columns = 1 : i64, depth = 4 : i64, narrow_indices = false, packed_dot = false, rows = 8 : i64, variant = "vector", workgroup = 16 : i64}, pipeline.launch = {features = [], grid = array<i64: 1, 1, 1>, live_grid = ["1", "1", "1"], min_subgroup = 1 : i64, shader = "kernel.4", shared_memory = 512 : i64, subgroup = 0 : i64, workgroup = 16 : i64}, pipeline.row_limit = 8 : i64, pipeline.work = {flops = 512 : i64, problem = "linear_f32 1x8x4x1x8"}}], pipeline.work = {flops = 1536 : i64, problem = "linear_f32 1x24x4x1x8"}} {
    %0 = tensor.empty() : tensor<1x24x1x8xf32>
    %1 = linalg.generic {indexing_maps = [#map11, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg0 : tensor<2x12x8xf32>) outs(%0 : tensor<1x24x1x8xf32>) attrs =  {pipeline.live = [["1 of 1", "2 of 2; s0 of 12", "1 of 1", "8 of 8"]], pipeline.role = "operand"} {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<1x24x1x8xf32>
    %2 = tensor.empty() : tensor<1x4x1x8xf32>
    %3 = linalg.generic {indexing_maps = [#map12, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg1 : tensor<1x4x8xf32>) outs(%2 : tensor<1x4x1x8xf32>) attrs =  {pipeline.role = "operand"} {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<1x4x1x8xf32>
    %cst = arith.constant {pipeline.live = [["1 of 1", "2 of 2; s0 of 12", "4 of 4"]]} dense<0.000000e+00> : tensor<1x24x4xf32>
    %4 = linalg.generic {indexing_maps = [#map2, #map3, #map4], iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"]} ins(%1, %3 : tensor<1x24x1x8xf32>, tensor<1x4x1x8xf32>) outs(%cst : tensor<1x24x4xf32>) attrs =  {pipeline.live = [["1 of 1", "2 of 2; s0 of 12", "4 of 4"]], pipeline.role = "contraction"} {
    ^bb0(%in: f32, %in_0: f32, %out: f32):
      %5 = arith.mulf %in, %in_0 : f32
      %6 = arith.addf %out, %5 : f32
      linalg.yield %6 : f32
    } -> tensor<1x24x4xf32>
    return %4 : tensor<1x24x4xf32>
  }
  func.func public @call_dispatch_3(%arg0: tensor<2x12x8xf32>, %arg1: tensor<1x4x8xf32>, %arg2: tensor<1xi32>) -> tensor<1x24x4xf32> {
    %0 = call @dispatch_3(%arg0, %arg1, %arg2) : (tensor<2x12x8xf32>, tensor<1x4x8xf32>, tensor<1xi32>) -> tensor<1x24x4xf32>
    return %0 : tensor<1x24x4xf32>
  }
}
