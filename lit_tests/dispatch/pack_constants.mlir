// RUN: %backend --pack-constants %s | FileCheck %s

// 1,024 codes from 0 to 15 are stored in four bits, and widened where they are read.
// CHECK-LABEL: func @small_codes(
// CHECK: arith.constant {{.*}} : tensor<1024xi4>
// CHECK: arith.extui {{.*}} : i4 to i8
func.func @small_codes() -> tensor<1024xi8> {
  %table = tensor.generate {
  ^bb0(%i: index):
    %byte = arith.index_cast %i : index to i8
    %mask = arith.constant 15 : i8
    %code = arith.andi %byte, %mask : i8
    tensor.yield %code : i8
  } : tensor<1024xi8>
  return %table : tensor<1024xi8>
}

// -----

// Codes from 0 to 3 take two.
// CHECK-LABEL: func @smaller_codes(
// CHECK: arith.constant {{.*}} : tensor<1024xi2>
// CHECK: arith.extui {{.*}} : i2 to i8
func.func @smaller_codes() -> tensor<1024xi8> {
  %table = tensor.generate {
  ^bb0(%i: index):
    %byte = arith.index_cast %i : index to i8
    %mask = arith.constant 3 : i8
    %code = arith.andi %byte, %mask : i8
    tensor.yield %code : i8
  } : tensor<1024xi8>
  return %table : tensor<1024xi8>
}

// -----

// Declined: these need five.
// CHECK-LABEL: func @larger_codes(
// CHECK-NEXT: arith.constant {{.*}} : tensor<1024xi8>
// CHECK-NEXT: return
func.func @larger_codes() -> tensor<1024xi8> {
  %table = tensor.generate {
  ^bb0(%i: index):
    %byte = arith.index_cast %i : index to i8
    %mask = arith.constant 31 : i8
    %code = arith.andi %byte, %mask : i8
    tensor.yield %code : i8
  } : tensor<1024xi8>
  return %table : tensor<1024xi8>
}

// -----

// A table of 24 bytes, on a target that binds 16, becomes a concat that its readers index through.
// CHECK-LABEL: func @past_a_binding(
// CHECK-COUNT-2: arith.constant {{.*}} : tensor<3xf32>
// CHECK-NEXT: tensor.concat
module attributes {pipeline.target = {name = "portable", max_buffer_bytes = 16}} {
  func.func @past_a_binding() -> tensor<6xf32> {
    %table = arith.constant dense<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]> : tensor<6xf32>
    return %table : tensor<6xf32>
  }
}
