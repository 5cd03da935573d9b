// RUN: tensorkiln opt %s --passes=integers --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// The bytes are multiplied as integers, and both scales applied to the sum.
// CHECK-NOT: tk.dequantise
// CHECK: "tk.contract"{{.*}} format = "pmovsxbw+pmaddwd"{{.*}} -> tensor<2x16xsi32>
// CHECK: dense<2.500000e-01>
// CHECK: "tk.mul"
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "decoding"} {
  func.func @main(%arg0: tensor<2x8xui8>, %arg1: tensor<8x16xsi8>) -> tensor<2x16xf32> {
    %0 = "tk.constant"() {value = dense<5.000000e-01> : tensor<f32>} : () -> tensor<f32>
    %1 = "tk.view"(%0) {map = []} : (tensor<f32>) -> tensor<2x8xf32>
    %2 = "tk.dequantise"(%arg0, %1) : (tensor<2x8xui8>, tensor<2x8xf32>) -> tensor<2x8xf32>
    %3 = "tk.view"(%0) {map = []} : (tensor<f32>) -> tensor<8x16xf32>
    %4 = "tk.dequantise"(%arg1, %3) : (tensor<8x16xsi8>, tensor<8x16xf32>) -> tensor<8x16xf32>
    %5 = "tk.matmul"(%2, %4) : (tensor<2x8xf32>, tensor<8x16xf32>) -> tensor<2x16xf32>
    return %5 : tensor<2x16xf32>
  }
}
