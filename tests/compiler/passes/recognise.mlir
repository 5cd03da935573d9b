// RUN: tensorkiln opt %s --passes=recognise | FileCheck %s

// A softmax, spelled as the reciprocal of the total times the weights.
// CHECK: func.func
// CHECK-NEXT: "tk.softmax"(%arg0) {axes = [1], rescues = "none"}
// CHECK-NEXT: return
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "prune"} {
  func.func @main(%arg0: tensor<2x8xf32>) -> tensor<2x8xf32> {
    %0 = "tk.reduce"(%arg0) {axes = [1], combine = "max"} : (tensor<2x8xf32>) -> tensor<2x1xf32>
    %1 = "tk.view"(%0) {map = [#tk.dim<"d0">, 0]} : (tensor<2x1xf32>) -> tensor<2x8xf32>
    %2 = "tk.sub"(%arg0, %1) : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
    %3 = "tk.exp"(%2) : (tensor<2x8xf32>) -> tensor<2x8xf32>
    %4 = "tk.reduce"(%3) {axes = [1], combine = "add"} : (tensor<2x8xf32>) -> tensor<2x1xf32>
    %5 = "tk.constant"() {value = dense<1.000000e+00> : tensor<f32>} : () -> tensor<f32>
    %6 = "tk.view"(%5) {map = []} : (tensor<f32>) -> tensor<2x1xf32>
    %7 = "tk.div"(%6, %4) : (tensor<2x1xf32>, tensor<2x1xf32>) -> tensor<2x1xf32>
    %8 = "tk.view"(%7) {map = [#tk.dim<"d0">, 0]} : (tensor<2x1xf32>) -> tensor<2x8xf32>
    %9 = "tk.mul"(%8, %3) : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
    return %9 : tensor<2x8xf32>
  }
}
