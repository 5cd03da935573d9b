// RUN: tensorkiln opt %s --passes=reassociate --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// A division between products becomes a multiplication. One before a rounding stays.
// CHECK: "tk.matmul"
// CHECK: dense<2.500000e-01>
// CHECK: "tk.mul"
// CHECK-NEXT: "tk.matmul"
// CHECK-NEXT: "tk.div"
// CHECK-NEXT: "tk.floor"
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "decompose"} {
  func.func @main(%arg0: tensor<2x8xf32>, %arg1: tensor<8x8xf32>) -> (tensor<2x8xf32>, tensor<2x8xf32>) {
    %0 = "tk.constant"() {value = dense<4.000000e+00> : tensor<f32>} : () -> tensor<f32>
    %1 = "tk.matmul"(%arg0, %arg1) : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
    %2 = "tk.view"(%0) {map = []} : (tensor<f32>) -> tensor<2x8xf32>
    %3 = "tk.div"(%1, %2) : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
    %4 = "tk.matmul"(%3, %arg1) : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
    %5 = "tk.div"(%4, %2) : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
    %6 = "tk.floor"(%5) : (tensor<2x8xf32>) -> tensor<2x8xf32>
    return %4, %6 : tensor<2x8xf32>, tensor<2x8xf32>
  }
}
