// What calibration leaves must fit the tensor that it describes.
// RUN: pipeline opt --split-input-file --verify-diagnostics %s

func.func @main(%x: tensor<4x2xf32> {pipeline.statistics = {least = -1.5, most = 6.0}}) {
  %0 = linalg.exp {pipeline.statistics = {axis = 1, least = dense<0.0> : tensor<2xf32>, most = dense<[1.0, 2.0]> : tensor<2xf32>}}
      ins(%x : tensor<4x2xf32>) outs(%x : tensor<4x2xf32>) -> tensor<4x2xf32>
  return
}

// -----

// expected-error @+1 {{it lacks most}}
func.func @main(%x: tensor<4xf32> {pipeline.statistics = {least = 1.0}}) {
  return
}

// -----

// expected-error @+1 {{least and most must be finite, and in order}}
func.func @main(%x: tensor<4xf32> {pipeline.statistics = {least = 1.0, most = 0.0}}) {
  return
}

// -----

// expected-error @+1 {{least must have the shape [4]}}
func.func @main(%x: tensor<4xf32> {pipeline.statistics = {axis = 0, least = 0.0, most = 1.0}}) {
  return
}

// -----

func.func @main(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{mean and second must have the shapes [K] and [K / B, B, B]}}
  %0 = linalg.matmul {pipeline.moments = {count = 9, mean = dense<0.0> : tensor<4xf32>, second = dense<1.0> : tensor<4x4xf32>}}
      ins(%x, %x : tensor<4x4xf32>, tensor<4x4xf32>) outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}
