// RUN: tensorkiln opt %s --passes=plan --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// Each result is written over its operand, and the last straight into the output.
// CHECK: tk.arena_bytes = 64
// CHECK-COUNT-3: tk.storage = {{.}}["arena", 0]]
// CHECK: tk.storage = {{.}}["output", 0]]
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "fuse"} {
  func.func @main(%arg0: tensor<8xf32>) -> tensor<8xf32> {
    %0 = "tk.fused"(%arg0) ({
    ^bb0(%arg1: tensor<8xf32>):
      %1 = "tk.exp"(%arg1) : (tensor<8xf32>) -> tensor<8xf32>
      "tk.yield"(%1) : (tensor<8xf32>) -> ()
    }) : (tensor<8xf32>) -> tensor<8xf32>
    %1 = "tk.fused"(%0) ({
    ^bb0(%arg1: tensor<8xf32>):
      %2 = "tk.sin"(%arg1) : (tensor<8xf32>) -> tensor<8xf32>
      "tk.yield"(%2) : (tensor<8xf32>) -> ()
    }) : (tensor<8xf32>) -> tensor<8xf32>
    %2 = "tk.fused"(%1) ({
    ^bb0(%arg1: tensor<8xf32>):
      %3 = "tk.cos"(%arg1) : (tensor<8xf32>) -> tensor<8xf32>
      "tk.yield"(%3) : (tensor<8xf32>) -> ()
    }) : (tensor<8xf32>) -> tensor<8xf32>
    %3 = "tk.fused"(%2) ({
    ^bb0(%arg1: tensor<8xf32>):
      %4 = "tk.neg"(%arg1) : (tensor<8xf32>) -> tensor<8xf32>
      "tk.yield"(%4) : (tensor<8xf32>) -> ()
    }) : (tensor<8xf32>) -> tensor<8xf32>
    return %3 : tensor<8xf32>
  }
}
