// Attributes that a front end or a user writes are refused where they are wrong.
// RUN: pipeline opt --split-input-file --verify-diagnostics %s

// expected-error @+1 {{there is no attribute pipeline.nme. Did you mean pipeline.name?}}
func.func @main(%x: tensor<4x8xf32> {pipeline.nme = "x"}) {
  return
}

// -----

// expected-error @+1 {{there is no attribute pipeline.colour. docs/attributes.md lists ours.}}
func.func @main() attributes {pipeline.colour} {
  return
}

// -----

// expected-error @+1 {{it belongs on argument or result, and not on func.func}}
func.func @main() attributes {pipeline.name = "x"} {
  return
}

// -----

// Scalar ops inside a body are checked too.
func.func @main(%x: tensor<4xf32>) {
  %0 = linalg.map ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) (%in: f32, %out: f32) {
    // expected-error @+1 {{pipeline.reciprocal: it belongs on quant.qcast, and not on arith.negf}}
    %1 = arith.negf %in {pipeline.reciprocal} : f32
    linalg.yield %1 : f32
  }
  return
}

// -----

// expected-error @+1 {{pipeline.name = 3 : i64: expected a string (on argument 0)}}
func.func @main(%x: tensor<4x8xf32> {pipeline.name = 3}) {
  return
}

// -----

// expected-error @+1 {{i8 can be read only as int8 or uint8}}
func.func @main(%x: tensor<4xi8> {pipeline.dtype = "uint16"}) {
  return
}

// -----

// expected-error @+1 {{the function needs one argument that is this state}}
func.func @main(%x: tensor<4x8xf32>) -> (tensor<4x8xf32> {pipeline.state = "s"}) {
  return %x : tensor<4x8xf32>
}

// -----

// expected-error @+1 {{the argument has no pipeline.state}}
func.func @main(%x: tensor<4x8xf32> {pipeline.initial = dense<0.0> : tensor<4x8xf32>}) {
  return
}

// -----

// expected-error @+1 {{the argument is a tensor<4x8xf32>}}
func.func @main(%x: tensor<4x8xf32> {pipeline.state = "s", pipeline.initial = dense<0.0> : tensor<4xf32>}) {
  return
}

// -----

// expected-error @+1 {{it must be the position of an input}}
func.func @main(%x: tensor<4x8xf32>) -> (tensor<4x8xf32> {pipeline.changes = 1}) {
  return %x : tensor<4x8xf32>
}

// -----

// expected-error @+1 {{the argument must be a tensor<1xi32>}}
func.func @main(%x: tensor<2xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  return
}

// -----

// expected-error @+1 {{the range of n is empty}}
func.func @main(%x: tensor<1xi32> {pipeline.sizes = [["n", 5, 4]]}) {
  return
}

// -----

// expected-error @+1 {{expected ["name", least, most]}}
func.func @main(%x: tensor<1xi32> {pipeline.sizes = [["n", 4]]}) {
  return
}

// -----

// expected-error @+1 {{'s1' is not a size}}
func.func @main(%x: tensor<4x8xf32> {pipeline.shape = ["s1", "8"]}, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  return
}

// -----

// expected-error @+1 {{at its largest it does not fit}}
func.func @main(%x: tensor<4x8xf32> {pipeline.shape = ["s0 + 1", "8"]}, %n: tensor<1xi32> {pipeline.sizes = [["n", 1, 4]]}) {
  return
}

// -----

// expected-error @+1 {{there is no such entry point with ranges}}
func.func @main() attributes {pipeline.specializes = "other"} {
  return
}

// -----

!q = !quant.uniform<i8:f32, 0.5>
func.func @main(%x: f32) {
  // expected-error @+1 {{a cast cannot also be pipeline.zero_first}}
  %0 = quant.qcast %x {pipeline.reciprocal, pipeline.zero_first} : f32 to !q
  return
}

// -----

!q = !quant.uniform<i8:f32, 0.5>
func.func @main(%x: f32) {
  // expected-error @+1 {{a cast cannot also be pipeline.reciprocal}}
  %0 = quant.qcast %x {pipeline.reciprocal, pipeline.ties_away} : f32 to !q
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{the element type q4 is not supported}}
  %0 = arith.constant {pipeline.stored = "q4"} dense<1.0> : tensor<4x8xf32>
  return
}

// -----

// expected-error @+1 {{expected one of "f32", "f16"}}
module attributes {pipeline.precision = "f64"} {}
