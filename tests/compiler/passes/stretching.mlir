// RUN: tensorkiln opt %s --passes=stretching | FileCheck %s

// The view that repeats a single row moves from the result to the rows.
// CHECK: "tk.view"(%arg0)
// CHECK-NEXT: "tk.matmul"
// CHECK-NEXT: "tk.neg"
// CHECK-NEXT: return
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "layout"} {
  func.func @main(%x: tensor<?x8xf32, #tk.dims<"M", 8>>, %w: tensor<8x4xf32>) -> tensor<?x4xf32, #tk.dims<"broadcast(M, N)", 4>> {
    %product = "tk.matmul"(%x, %w) : (tensor<?x8xf32, #tk.dims<"M", 8>>, tensor<8x4xf32>) -> tensor<?x4xf32, #tk.dims<"M", 4>>
    %negated = "tk.neg"(%product) : (tensor<?x4xf32, #tk.dims<"M", 4>>) -> tensor<?x4xf32, #tk.dims<"M", 4>>
    %y = "tk.view"(%negated) {map = [#tk.dim<"d0 - d0*equal(1, M)">, #tk.dim<"d1">]} : (tensor<?x4xf32, #tk.dims<"M", 4>>) -> tensor<?x4xf32, #tk.dims<"broadcast(M, N)", 4>>
    return %y : tensor<?x4xf32, #tk.dims<"broadcast(M, N)", 4>>
  }
}
