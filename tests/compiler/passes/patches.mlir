// RUN: tensorkiln opt %s --passes=patches --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// A large image takes Winograd's form a patch at a time.
// CHECK-NOT: tk.conv
// CHECK: "tk.tiles"
// CHECK: "tk.transform"
// CHECK: "tk.contract"{{.*}} -> tensor<6x6x1x1x16x32xf32>
// CHECK: "tk.insert"
// CHECK: tasks = 64
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "zeros"} {
  func.func @main(%x: tensor<1x128x128x32xf32>) -> tensor<1x126x126x32xf32> {
    %count = "tk.iota"() {value = #tk.dim<"3072*d0 + 1024*d1 + 32*d2 + d3">} : () -> tensor<3x3x32x32xsi64>
    %real = "tk.cast"(%count) : (tensor<3x3x32x32xsi64>) -> tensor<3x3x32x32xf32>
    %filters = "tk.sin"(%real) : (tensor<3x3x32x32xf32>) -> tensor<3x3x32x32xf32>
    %y = "tk.conv"(%x, %filters) {before = [0, 0], dilations = [1, 1], groups = 1 : i64, strides = [1, 1]} : (tensor<1x128x128x32xf32>, tensor<3x3x32x32xf32>) -> tensor<1x126x126x32xf32>
    return %y : tensor<1x126x126x32xf32>
  }
}
