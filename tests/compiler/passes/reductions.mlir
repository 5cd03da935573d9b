// RUN: tensorkiln opt %s --passes=reductions --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// One long sum becomes many that threads can share, and then their sum.
// CHECK: "tk.reduce"{{.*}} -> tensor<256x1xf32>
// CHECK: "tk.reduce"{{.*}} -> tensor<1xf32>
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "reassociate"} {
  func.func @main(%arg0: tensor<4194304xf32>) -> tensor<1xf32> {
    %0 = "tk.reduce"(%arg0) {axes = [0], combine = "add"} : (tensor<4194304xf32>) -> tensor<1xf32>
    return %0 : tensor<1xf32>
  }
}
