// RUN: pipeline opt %s --split-input-file --allow-unregistered-dialect --import-model --optimize --lower-quant \
// RUN:   --mlir-print-local-scope | FileCheck %s

// The pair in front of the op cancels, and the casts that touch it stay.
// CHECK-LABEL: @casts_around
// CHECK-NOT: math.roundeven
// CHECK: arith.sitofp
// CHECK: "npu.shuffle"({{.*}}) {groups = 2 : i64, mode = "fast"} : (tensor<8xf32>) -> tensor<8xf32>
// CHECK: math.roundeven
!q = !quant.uniform<i8:f32, 0.5:3>
func.func @casts_around(%codes: tensor<8x!q>) -> tensor<8x!q> {
  %0 = quant.dcast %codes : tensor<8x!q> to tensor<8xf32>
  %1 = quant.qcast %0 : tensor<8xf32> to tensor<8x!q>
  %2 = quant.dcast %1 : tensor<8x!q> to tensor<8xf32>
  %3 = "npu.shuffle"(%2) <{groups = 2}> {mode = "fast"} : (tensor<8xf32>) -> tensor<8xf32>
  %4 = quant.qcast %3 : tensor<8xf32> to tensor<8x!q>
  return %4 : tensor<8x!q>
}

// -----

// CHECK-LABEL: @signs_and_scales
// CHECK: "npu.lookup"(%arg0, %arg1) {pipeline.elements = (!quant.uniform<u8:f32, 5.000000e-01:3>, ui16) -> f32}
// CHECK-SAME: (tensor<?xi8>, tensor<4xi16>) -> tensor<?xf32>
!q = !quant.uniform<u8:f32, 0.5:3>
func.func @signs_and_scales(%codes: tensor<?x!q>, %table: tensor<4xui16>) -> tensor<?xf32> {
  %0 = "npu.lookup"(%codes, %table) : (tensor<?x!q>, tensor<4xui16>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// Nothing is dropped, merged or reordered, in a branch that has no result either.
// CHECK-LABEL: @effects
// CHECK: "npu.start"() {pipeline.effects}
// CHECK: scf.if
// CHECK-NEXT: "npu.write"(%arg0) {pipeline.effects}
// CHECK: custom_call.log"(%arg0) {{.*}}pipeline.effects
// CHECK-COUNT-2: "npu.read"()
func.func @effects(%x: tensor<4xf32>, %flag: tensor<i1>) -> tensor<4xf32> {
  "npu.start"() : () -> ()
  %go = tensor.extract %flag[] : tensor<i1>
  scf.if %go {
    %unused = "npu.write"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  }
  %logged = stablehlo.custom_call @log(%x) {has_side_effect = true} : (tensor<4xf32>) -> tensor<4xf32>
  %a = "npu.read"() : () -> tensor<4xf32>
  %b = "npu.read"() : () -> tensor<4xf32>
  %sum = arith.addf %a, %b : tensor<4xf32>
  return %sum : tensor<4xf32>
}

// -----

// CHECK-LABEL: @region
// CHECK: "npu.map"(%arg0) ({
// CHECK: "npu.square"
// CHECK: "npu.yield"
// CHECK: }) {lanes = 4 : i64} : (tensor<4xf32>) -> (tensor<4xf32>, tensor<i32>)
func.func @region(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y, %count = "npu.map"(%x) <{lanes = 4}> ({
  ^bb0(%lanes: vector<4xf32>):
    %squares = "npu.square"(%lanes) : (vector<4xf32>) -> vector<4xf32>
    "npu.yield"(%squares) : (vector<4xf32>) -> ()
  }) : (tensor<4xf32>) -> (tensor<4xf32>, tensor<i32>)
  return %y : tensor<4xf32>
}

// -----

// CHECK-LABEL: @torch_ops
// CHECK: %[[SCALED:.*]] = "mylib.scale"(%arg0) {arg1 = 2 : i64, operand_names = ["arg0"]} : (tensor<4xf32>)
// CHECK: "aten.nextafter"(%[[SCALED]], %arg0)
!t = !torch.vtensor<[4],f32>
func.func @torch_ops(%x: !t) -> !t {
  %two = torch.constant.int 2
  %0 = torch.operator "torch.mylib.scale"(%x, %two) : (!t, !torch.int) -> !t
  %1 = torch.operator "torch.aten.nextafter"(%0, %x) : (!t, !t) -> !t
  return %1 : !t
}
