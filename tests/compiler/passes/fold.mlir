// RUN: tensorkiln opt %s --passes=fold --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// A large constant is computed when it is written, and no kernel is left for it.
// CHECK: func.func
// CHECK-NEXT: dense<-2.000000e+00> : tensor<8192xf32>
// CHECK-NEXT: "tk.add"(%arg0
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "pack"} {
  func.func @main(%arg0: tensor<8192xf32>) -> tensor<8192xf32> {
    %0 = "tk.constant"() {value = dense<2.000000e+00> : tensor<8192xf32>} : () -> tensor<8192xf32>
    %1 = "tk.neg"(%0) : (tensor<8192xf32>) -> tensor<8192xf32>
    %2 = "tk.add"(%arg0, %1) : (tensor<8192xf32>, tensor<8192xf32>) -> tensor<8192xf32>
    return %2 : tensor<8192xf32>
  }
}
