// RUN: tensorkiln opt %s --passes=strings --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// A string becomes its length and its bytes, and their address.
// CHECK: dense<[4, 0, 0, 0, 0, 0, 0, 0, 107, 105, 108, 110, 0, 0, 0, 0]>
// CHECK: "tk.address"
// CHECK: "tk.bitcast"{{.*}} -> tensor<1x!tk.string>
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "fold"} {
  func.func @main(%arg0: tensor<2x!tk.string>) -> tensor<3x!tk.string> {
    %0 = "tk.constant"() {value = dense<"kiln"> : tensor<1x!tk.string>} : () -> tensor<1x!tk.string>
    %1 = "tk.concat"(%arg0, %0) {axis = 0 : i64} : (tensor<2x!tk.string>, tensor<1x!tk.string>) -> tensor<3x!tk.string>
    return %1 : tensor<3x!tk.string>
  }
}
