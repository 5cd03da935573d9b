// RUN: tensorkiln opt %s --passes=layout | FileCheck %s

// Transpositions sink until they cancel.
// CHECK: func.func
// CHECK-NEXT: "tk.neg"(%arg0)
// CHECK-NEXT: return
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "recognise"} {
  func.func @main(%arg0: tensor<2x8xf32>) -> tensor<2x8xf32> {
    %0 = "tk.view"(%arg0) {map = [#tk.dim<"d1">, #tk.dim<"d0">]} : (tensor<2x8xf32>) -> tensor<8x2xf32>
    %1 = "tk.neg"(%0) : (tensor<8x2xf32>) -> tensor<8x2xf32>
    %2 = "tk.view"(%1) {map = [#tk.dim<"d1">, #tk.dim<"d0">]} : (tensor<8x2xf32>) -> tensor<2x8xf32>
    return %2 : tensor<2x8xf32>
  }
}
