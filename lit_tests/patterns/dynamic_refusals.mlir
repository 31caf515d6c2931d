// RUN: %explain --optimize %s

!q = !quant.uniform<i8:f32:0, {1.0, 2.0, 4.0}>
func.func @scales_along_the_cat(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<3x!q> {
  %cat = tensor.concat dim(0) %x, %y : (tensor<?xf32>, tensor<?xf32>) -> tensor<3xf32>
  // expected-remark @below {{declined: the cat's inputs have no static places on axis 0}}
  %0 = quant.qcast %cat : tensor<3xf32> to tensor<3x!q>
  return %0 : tensor<3x!q>
}

// -----

func.func @slice_of_either_input(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<2xf32> {
  %cat = tensor.concat dim(0) %x, %y : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  // expected-remark @below {{declined: which inputs of the cat the slice reads is known only at run time}}
  %0 = tensor.extract_slice %cat[0] [2] [1] : tensor<?xf32> to tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

// The maximum of no elements is -inf, which no code stands for.
!q = !quant.uniform<i8:f32, 0.5>
func.func @maximum_of_nothing(%q: tensor<?x!q>) -> tensor<f32> {
  // expected-remark @below {{declined: no single code stands for -inf}}
  %0 = quant.dcast %q : tensor<?x!q> to tensor<?xf32>
  %initial = arith.constant dense<0xFF800000> : tensor<f32>
  %1 = linalg.reduce { arith.maximumf } ins(%0 : tensor<?xf32>) outs(%initial : tensor<f32>) dimensions = [0]
  return %1 : tensor<f32>
}

// -----

!q = !quant.uniform<i8:f32:{0:2}, {1.0, 2.0}>
func.func @blocks_of_a_dynamic_size(%q: tensor<?x!q>) -> tensor<?x!q> {
  %0 = quant.dcast %q : tensor<?x!q> to tensor<?xf32>
  // expected-remark @below {{declined: the rewrites take only}}
  %1 = quant.qcast %0 : tensor<?xf32> to tensor<?x!q>
  return %1 : tensor<?x!q>
}
