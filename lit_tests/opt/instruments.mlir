// RUN: pipeline opt %s --normalize --form-contractions --form-attention --cse -o %t \
// RUN:   --mlir-print-ir-before=normalize --mlir-print-ir-after=form-attention,cse --mlir-timing 2>&1 | FileCheck %s
// RUN: pipeline opt %s --fuse --mlir-print-ir-after-all --mlir-print-ir-after-change -o %t 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CHANGED --implicit-check-not="IR Dump"

// CHECK: IR Dump Before normalize
// CHECK: math.exp %{{.*}} : tensor<4xf32>
// CHECK-NOT: IR Dump
// CHECK: IR Dump After form-attention
// CHECK: IR Dump After cse
// CHECK: Execution time report
// CHECK: %)  Parser
// CHECK-NEXT: %)  normalize
// CHECK-NEXT: %)  form-contractions
// CHECK-NEXT: %)  form-attention
// CHECK-NEXT: %)  cse
// CHECK-NEXT: %)  Output
// CHECK-NEXT: (100.0%)  Total

// CHANGED: note: for the IR that fuse needs, these run first: normalize, form-contractions, {{.*}}, pack-constants
// CHANGED: IR Dump After normalize
// CHANGED: IR Dump After fuse
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = math.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
