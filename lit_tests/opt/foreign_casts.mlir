// RUN: pipeline opt %s --fold-qdq --optimize --allow-unregistered-dialect --verify-diagnostics

func.func @torch(%x: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],si8> {
  // expected-warning @below {{onnx.QuantizeLinear is left alone}}
  %0 = torch.operator "onnx.QuantizeLinear"(%x) : (!torch.vtensor<[4],f32>) -> !torch.vtensor<[4],si8>
  return %0 : !torch.vtensor<[4],si8>
}

!q = tensor<4x!quant.uniform<i8:f32, 0.5>>
func.func @others(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-warning @below {{stablehlo.uniform_quantize is left alone}}
  %0 = stablehlo.uniform_quantize %x : (tensor<4xf32>) -> !q
  // expected-warning @below {{tfl.dequantize is left alone}}
  %1 = "tfl.dequantize"(%0) : (!q) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}
