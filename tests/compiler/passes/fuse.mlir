// RUN: tensorkiln opt %s --passes=fuse --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// A chain and its reduction are one group, which stores only the last result.
// CHECK: "tk.fused"(%arg0)
// CHECK: "tk.exp"
// CHECK-NEXT: "tk.neg"
// CHECK-NEXT: "tk.reduce"
// CHECK-NEXT: "tk.yield"
// CHECK-NOT: tk.fused
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "tile"} {
  func.func @main(%arg0: tensor<2x8xf32>) -> tensor<2x1xf32> {
    %0 = "tk.exp"(%arg0) : (tensor<2x8xf32>) -> tensor<2x8xf32>
    %1 = "tk.neg"(%0) : (tensor<2x8xf32>) -> tensor<2x8xf32>
    %2 = "tk.reduce"(%1) {axes = [1], combine = "add"} : (tensor<2x8xf32>) -> tensor<2x1xf32>
    return %2 : tensor<2x1xf32>
  }
}
