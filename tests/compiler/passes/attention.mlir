// RUN: tensorkiln opt %s --passes=attention | FileCheck %s

// The division moves to the result, unless a rounding follows.
// CHECK: "tk.attention"(%arg0, %arg1) {divides_last = true
// CHECK: "tk.attention"({{.*}}) {divides_last = false
// CHECK-NEXT: "tk.floor"
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "residuals"} {
  func.func @main(%arg0: tensor<2x8xf32>, %arg1: tensor<8x4xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>) {
    %0 = "tk.attention"(%arg0, %arg1) {divides_last = false, rescues = "none"} : (tensor<2x8xf32>, tensor<8x4xf32>) -> tensor<2x4xf32>
    %1 = "tk.neg"(%arg0) : (tensor<2x8xf32>) -> tensor<2x8xf32>
    %2 = "tk.attention"(%1, %arg1) {divides_last = false, rescues = "none"} : (tensor<2x8xf32>, tensor<8x4xf32>) -> tensor<2x4xf32>
    %3 = "tk.floor"(%2) : (tensor<2x4xf32>) -> tensor<2x4xf32>
    return %0, %3 : tensor<2x4xf32>, tensor<2x4xf32>
  }
}
