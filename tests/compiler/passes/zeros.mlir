// RUN: tensorkiln opt %s --passes=zeros --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// Only the product after the ReLU is noted.
// CHECK: "tk.matmul"(%arg0, %arg1) :
// CHECK: "tk.max"
// CHECK-NEXT: "tk.matmul"({{.*}}) {tk.sparse_rows}
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "reductions"} {
  func.func @main(%arg0: tensor<2x8xf32>, %arg1: tensor<8x8xf32>) -> tensor<2x8xf32> {
    %0 = "tk.matmul"(%arg0, %arg1) : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
    %1 = "tk.constant"() {value = dense<0.000000e+00> : tensor<f32>} : () -> tensor<f32>
    %2 = "tk.view"(%1) {map = []} : (tensor<f32>) -> tensor<2x8xf32>
    %3 = "tk.max"(%0, %2) : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
    %4 = "tk.matmul"(%3, %arg1) : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
    return %4 : tensor<2x8xf32>
  }
}
