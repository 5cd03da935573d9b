// RUN: tensorkiln opt %s --passes=generate --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// Whole vectors, then a masked one, in a kernel that the threads share.
// CHECK: func.func private @rows_0
// CHECK: scf.for
// CHECK: arith.negf {{.*}} : vector<8xf32>
// CHECK: scf.if
// CHECK: maskedstore
// CHECK: func.func @tk_main
// CHECK: @rows_0
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "plan"} {
  func.func @main(%arg0: tensor<?xf32, #tk.dims<"N">>) -> tensor<?xf32, #tk.dims<"N">> attributes {tk.arena_bytes = 0 : i64} {
    %0 = "tk.fused"(%arg0) ({
    ^bb0(%arg1: tensor<?xf32, #tk.dims<"N">>):
      %1 = "tk.neg"(%arg1) : (tensor<?xf32, #tk.dims<"N">>) -> tensor<?xf32, #tk.dims<"N">>
      "tk.yield"(%1) : (tensor<?xf32, #tk.dims<"N">>) -> ()
    }) {tk.storage = [["output", 0]]} : (tensor<?xf32, #tk.dims<"N">>) -> tensor<?xf32, #tk.dims<"N">>
    return %0 : tensor<?xf32, #tk.dims<"N">>
  }
}
