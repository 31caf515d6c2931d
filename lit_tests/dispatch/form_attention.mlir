// RUN: %backend --target amd --form-attention %s | FileCheck %s

!scores = tensor<4x16xf32>

// CHECK-LABEL: func @attention(
// CHECK: outs({{.*}} : tensor<1x4x16xf32>) {{.*}}pipeline.role = "contraction"
// CHECK: pipeline.role = "logits"
// CHECK: arith.maximumf
// CHECK: math.exp
// CHECK: arith.divf
// CHECK: outs({{.*}} : tensor<1x4x8xf32>) {{.*}}pipeline.role = "contraction"
func.func @attention(%q: tensor<4x8xf32>, %k: tensor<8x16xf32>, %v: tensor<16x8xf32>) -> tensor<4x8xf32> {
  %zeros = arith.constant dense<0.0> : !scores
  %scores = linalg.matmul ins(%q, %k : tensor<4x8xf32>, tensor<8x16xf32>) outs(%zeros : !scores) -> !scores
  %weights = linalg.softmax dimension(1) ins(%scores : !scores) outs(%zeros : !scores) -> !scores
  %start = arith.constant dense<0.0> : tensor<4x8xf32>
  %y = linalg.matmul ins(%weights, %v : !scores, tensor<16x8xf32>) outs(%start : tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// -----

!scores = tensor<1x4096xf32>

// One query cannot fill a GPU. The keys are split into parts, each with its own softmax, and then combined.
// CHECK-LABEL: func @split_keys(
// CHECK: pipeline.role = "logits"
// CHECK: outs({{.*}} : tensor<[[#PARTS:]]x1x8xf32>) {{.*}}pipeline.role = "contraction"
// CHECK: ins({{.*}} : tensor<1x1x[[#PARTS]]xf32>)
// CHECK: arith.divf
func.func @split_keys(%q: tensor<1x8xf32>, %k: tensor<8x4096xf32>, %v: tensor<4096x8xf32>) -> tensor<1x8xf32> {
  %zeros = arith.constant dense<0.0> : !scores
  %scores = linalg.matmul ins(%q, %k : tensor<1x8xf32>, tensor<8x4096xf32>) outs(%zeros : !scores) -> !scores
  %weights = linalg.softmax dimension(1) ins(%scores : !scores) outs(%zeros : !scores) -> !scores
  %start = arith.constant dense<0.0> : tensor<1x8xf32>
  %y = linalg.matmul ins(%weights, %v : !scores, tensor<4096x8xf32>) outs(%start : tensor<1x8xf32>) -> tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}

// -----

!scores = tensor<4x16xf32>

// Declined: this softmax runs along the queries.
// CHECK-LABEL: func @other_axis(
// CHECK-NOT: "logits"
func.func @other_axis(%q: tensor<4x8xf32>, %k: tensor<8x16xf32>, %v: tensor<16x8xf32>) -> tensor<4x8xf32> {
  %zeros = arith.constant dense<0.0> : !scores
  %scores = linalg.matmul ins(%q, %k : tensor<4x8xf32>, tensor<8x16xf32>) outs(%zeros : !scores) -> !scores
  %weights = linalg.softmax dimension(0) ins(%scores : !scores) outs(%zeros : !scores) -> !scores
  %start = arith.constant dense<0.0> : tensor<4x8xf32>
  %y = linalg.matmul ins(%weights, %v : !scores, tensor<16x8xf32>) outs(%start : tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// -----

!scores = tensor<4x16xf32>

// One reduction finds where each query's mask ends and starts. The logits outside are minus infinity.
// CHECK-LABEL: func @any_mask(
// CHECK: %{{.*}}:2 = linalg.generic {{.*}} outs({{.*}} : tensor<1x4xi32>, tensor<1x4xi32>)
// CHECK: pipeline.first_key = 3 : i64, pipeline.role = "logits", pipeline.visible_keys = 2
// CHECK: arith.cmpi slt
// CHECK: arith.cmpi sge
func.func @any_mask(%q: tensor<4x8xf32>, %k: tensor<8x16xf32>, %v: tensor<16x8xf32>, %mask: !scores) -> tensor<4x8xf32> {
  %zeros = arith.constant dense<0.0> : !scores
  %scores = linalg.matmul ins(%q, %k : tensor<4x8xf32>, tensor<8x16xf32>) outs(%zeros : !scores) -> !scores
  %logits = linalg.add ins(%scores, %mask : !scores, !scores) outs(%zeros : !scores) -> !scores
  %weights = linalg.softmax dimension(1) ins(%logits : !scores) outs(%zeros : !scores) -> !scores
  %start = arith.constant dense<0.0> : tensor<4x8xf32>
  %y = linalg.matmul ins(%weights, %v : !scores, tensor<16x8xf32>) outs(%start : tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
