// RUN: tensorkiln opt %s --passes=pack --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// The weights become two panels, each three vectors wide.
// CHECK: "tk.copy"{{.*}} -> tensor<2x8x24xf32>
// CHECK-NEXT: "tk.contract"(%arg0
// CHECK-NOT: tk.matmul
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "winograd"} {
  func.func @main(%arg0: tensor<12x8xf32>, %arg1: tensor<8x48xf32>) -> tensor<12x48xf32> {
    %0 = "tk.matmul"(%arg0, %arg1) : (tensor<12x8xf32>, tensor<8x48xf32>) -> tensor<12x48xf32>
    return %0 : tensor<12x48xf32>
  }
}
