// RUN: tensorkiln opt %s --passes=residuals | FileCheck %s

// The product is rounded to its steps, and never becomes bytes.
// CHECK: "tk.matmul"
// CHECK-NOT: ui8
// CHECK: "tk.nearest_step"
// CHECK-NEXT: "tk.mul"
// CHECK-NEXT: "tk.add"
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "layout"} {
  func.func @main(%arg0: tensor<2x8xf32>, %arg1: tensor<8x8xf32>) -> tensor<2x8xf32> {
    %0 = "tk.constant"() {value = dense<5.000000e-01> : tensor<f32>} : () -> tensor<f32>
    %1 = "tk.matmul"(%arg0, %arg1) : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
    %2 = "tk.view"(%0) {map = []} : (tensor<f32>) -> tensor<2x8xf32>
    %3 = "tk.quantise"(%1, %2) : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xui8>
    %4 = "tk.dequantise"(%3, %2) : (tensor<2x8xui8>, tensor<2x8xf32>) -> tensor<2x8xf32>
    %5 = "tk.add"(%arg0, %4) : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
    return %5 : tensor<2x8xf32>
  }
}
