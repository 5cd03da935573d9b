// RUN: tensorkiln opt %s --passes=padding | FileCheck %s

// The zeros before the row join those that the convolution has. Its result's shape tells of those after it.
// CHECK-NOT: "tk.pad"
// CHECK: "tk.conv"(%arg0, %arg1) {before = [3]
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "layout"} {
  func.func @main(%x: tensor<1x8x4xf32>, %w: tensor<3x4x4xf32>) -> tensor<1x10x4xf32> {
    %zero = "tk.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
    %padded = "tk.pad"(%x, %zero) {before = [0, 2, 0]} : (tensor<1x8x4xf32>, tensor<f32>) -> tensor<1x11x4xf32>
    %y = "tk.conv"(%padded, %w) {before = [1], dilations = [1], groups = 1 : i64, strides = [1]} : (tensor<1x11x4xf32>, tensor<3x4x4xf32>) -> tensor<1x10x4xf32>
    return %y : tensor<1x10x4xf32>
  }
}
