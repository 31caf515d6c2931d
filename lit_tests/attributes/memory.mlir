// Layouts and placements are refused where they are wrong.
// RUN: pipeline opt --split-input-file --verify-diagnostics %s

func.func @main() {
  // expected-error @+1 {{a layout is written as}}
  %0 = arith.constant {pipeline.layout = "d1, d0"} dense<1.0> : tensor<4x8xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{the layout has d0, but the tensor's rank is 2}}
  %0 = arith.constant {pipeline.layout = "[d0]"} dense<1.0> : tensor<4x8xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{the layout has d0, d1, d2, but the tensor's rank is 2}}
  %0 = arith.constant {pipeline.layout = "[d0, d1, d2]"} dense<1.0> : tensor<4x8xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{'d1*2' is not a subaxis}}
  %0 = arith.constant {pipeline.layout = "[d0, d1*2]"} dense<1.0> : tensor<4x8xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{the subaxes of d0 must make up that axis once}}
  %0 = arith.constant {pipeline.layout = "[d0/2, d1]"} dense<1.0> : tensor<4x8xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{the subaxes of d0 must make up that axis once}}
  %0 = arith.constant {pipeline.layout = "[d0/2, d1, d0%4]"} dense<1.0> : tensor<4x8xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{elements would share an address}}
  %0 = arith.constant {pipeline.layout = "(0 + d0*4 + d1)"} dense<1.0> : tensor<4x8xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{a constant cannot be a part of another tensor}}
  %0 = arith.constant {pipeline.layout = "(0 + d0*16 + d1)"} dense<1.0> : tensor<4x8xf32>
  return
}

// -----

func.func @main(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{a concat cannot be tiled}}
  %0 = tensor.concat dim(0) %x, %x {pipeline.layout = "[d0/2, d1, d0%2]"} : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

// expected-error @+1 {{arena1 must be named arena0}}
module attributes {pipeline.allocations = ["arena1: 16"]} {}

// -----

// expected-error @+1 {{an allocation is written as}}
module attributes {pipeline.allocations = ["heap0: 16"]} {}

// -----

module attributes {pipeline.allocations = ["weights0: 128", "arena1: 384"]} {
  // expected-error @+1 {{a placement is written as}}
  func.func @main(%x: tensor<4x8xf32> {pipeline.placement = "256"}) {
    return
  }
}

// -----

module attributes {pipeline.allocations = ["weights0: 128", "arena1: 384"]} {
  // expected-error @+1 {{there is no arena0. The module's allocations are weights0, arena1}}
  func.func @main(%x: tensor<4x8xf32> {pipeline.placement = "arena0+0"}) {
    return
  }
}

// -----

module attributes {pipeline.allocations = ["weights0: 128", "arena1: 384"]} {
  // expected-error @+1 {{it ends at byte 640, and arena1 has 384}}
  func.func @main(%x: tensor<4x8xf32> {pipeline.placement = "arena1+512"}) {
    return
  }
}

// -----

module attributes {pipeline.allocations = ["weights0: 128", "arena1: 384"]} {
  // expected-error @+1 {{an offset must be a multiple of 256}}
  func.func @main(%x: tensor<4x8xf32> {pipeline.placement = "arena1+16"}) {
    return
  }
}

// -----

module attributes {pipeline.allocations = ["weights0: 128", "arena1: 384"]} {
  // expected-error @+1 {{constants, and nothing else, lie among the weights}}
  func.func @main(%x: tensor<4x8xf32> {pipeline.placement = "weights0+0"}) {
    return
  }
}

// -----

module attributes {pipeline.allocations = ["weights0: 128", "arena1: 384"]} {
  // expected-error @+1 {{an argument is row-major}}
  func.func @main(%x: tensor<4x8xf32> {pipeline.placement = "arena1+0 [d1, d0]"}) {
    return
  }
}

// -----

module attributes {pipeline.allocations = ["weights0: 128", "arena1: 384"]} {
  // expected-error @+1 {{state, and no other argument, lies in an allocation of state}}
  func.func @main(%x: tensor<4x8xf32> {pipeline.state = "s", pipeline.placement = "arena1+0"}) {
    return
  }
}

// -----

module attributes {pipeline.allocations = ["weights0: 128", "arena1: 384"]} {
  func.func @main() {
    // expected-error @+1 {{constants, and nothing else, lie among the weights}}
    %0 = arith.constant {pipeline.placement = "arena1+0"} dense<1.0> : tensor<4x8xf32>
    return
  }
}

// -----

module attributes {pipeline.allocations = ["weights0: 128", "arena1: 384"]} {
  func.func private @dispatch() -> (tensor<4x8xf32>, tensor<4x8xf32>)
  func.func @main() {
    // expected-error @+1 {{one string for each tensor, so 2 and not 1}}
    %0:2 = call @dispatch() {pipeline.placement = "arena1+0"} : () -> (tensor<4x8xf32>, tensor<4x8xf32>)
    return
  }
}

// -----

module attributes {pipeline.allocations = ["weights0: 128", "arena1: 384"]} {
  func.func private @dispatch() -> (tensor<4x8xf32>, tensor<4x8xf32>)
  func.func @main() {
    // expected-error @+1 {{the words must lie in an arena}}
    %0:2 = call @dispatch() {pipeline.checks = "1 at weights0+0"} : () -> (tensor<4x8xf32>, tensor<4x8xf32>)
    return
  }
}
