// RUN: tensorkiln opt %s --passes=decoding | FileCheck %s

// Attention over a cache gets a form for one token, beside the general one.
// CHECK: "tk.append"
// CHECK-NEXT: "tk.if"
// CHECK: "tk.attention"{{.*}} -> tensor<1x4xf32>
// CHECK: "tk.attention"{{.*}} -> tensor<?x4xf32
// CHECK: condition = #tk.dim<"equal(1, T)">
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "attention"} {
  func.func @main(%arg0: tensor<?x4xf32, #tk.dims<"T", 4>>, %arg1: tensor<?x4xf32, #tk.dims<"P", 4>>) -> (tensor<?x4xf32, #tk.dims<"T", 4>>, tensor<?x4xf32, #tk.dims<"P + T", 4>>) {
    %0 = "tk.append"(%arg1, %arg0) {axis = 0 : i64} : (tensor<?x4xf32, #tk.dims<"P", 4>>, tensor<?x4xf32, #tk.dims<"T", 4>>) -> tensor<?x4xf32, #tk.dims<"P + T", 4>>
    %1 = "tk.view"(%0) {map = [#tk.dim<"d1">, #tk.dim<"d0">]} : (tensor<?x4xf32, #tk.dims<"P + T", 4>>) -> tensor<4x?xf32, #tk.dims<4, "P + T">>
    %2 = "tk.matmul"(%arg0, %1) : (tensor<?x4xf32, #tk.dims<"T", 4>>, tensor<4x?xf32, #tk.dims<4, "P + T">>) -> tensor<?x?xf32, #tk.dims<"T", "P + T">>
    %3 = "tk.attention"(%2, %0) {divides_last = true, rescues = "none"} : (tensor<?x?xf32, #tk.dims<"T", "P + T">>, tensor<?x4xf32, #tk.dims<"P + T", 4>>) -> tensor<?x4xf32, #tk.dims<"T", 4>>
    return %3, %0 : tensor<?x4xf32, #tk.dims<"T", 4>>, tensor<?x4xf32, #tk.dims<"P + T", 4>>
  }
}
