// RUN: tensorkiln opt %s --passes=tile --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// The scores between two products exist only 24 rows at a time.
// CHECK: "tk.tiles"
// CHECK: "tk.contract"{{.*}} -> tensor<1x24x2048xf32>
// CHECK-NEXT: "tk.exp"
// CHECK: "tk.contract"{{.*}} -> tensor<1x24x16xf32>
// CHECK: "tk.insert"
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "strings"} {
  func.func @main(%queries: tensor<4x2048x16xf32>, %keys: tensor<4x86x16x24xf32>, %values: tensor<4x1x2048x16xf32>) -> tensor<4x2048x16xf32> {
    %scores = "tk.contract"(%queries, %keys) {batch_rank = 1 : i64} : (tensor<4x2048x16xf32>, tensor<4x86x16x24xf32>) -> tensor<4x2048x2048xf32>
    %weights = "tk.exp"(%scores) : (tensor<4x2048x2048xf32>) -> tensor<4x2048x2048xf32>
    %mixed = "tk.contract"(%weights, %values) {batch_rank = 1 : i64} : (tensor<4x2048x2048xf32>, tensor<4x1x2048x16xf32>) -> tensor<4x2048x16xf32>
    return %mixed : tensor<4x2048x16xf32>
  }
}
