// RUN: tensorkiln opt %s --passes=precision --precision=bf16 --target-triple=x86_64-linux-gnu --target-cpu=znver4 | FileCheck %s

// A product is noted for halves, unless a rounding follows it.
// CHECK: "tk.matmul"(%arg0, %arg1) {tk.format = "vdpbf16ps"}
// CHECK: "tk.matmul"({{.*}}, %arg1) :
// CHECK-NEXT: "tk.floor"
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "reassociate"} {
  func.func @main(%x: tensor<8x64xf32>, %w: tensor<64x32xf32>) -> (tensor<8x32xf32>, tensor<8x32xf32>) {
    %shown = "tk.matmul"(%x, %w) : (tensor<8x64xf32>, tensor<64x32xf32>) -> tensor<8x32xf32>
    %other = "tk.neg"(%x) : (tensor<8x64xf32>) -> tensor<8x64xf32>
    %exact = "tk.matmul"(%other, %w) : (tensor<8x64xf32>, tensor<64x32xf32>) -> tensor<8x32xf32>
    %whole = "tk.floor"(%exact) : (tensor<8x32xf32>) -> tensor<8x32xf32>
    return %shown, %whole : tensor<8x32xf32>, tensor<8x32xf32>
  }
}
