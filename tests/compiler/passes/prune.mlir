// RUN: tensorkiln opt %s --passes=prune | FileCheck %s

// What no output needs goes, but the check of an unused Gather's indices stays.
// CHECK-NOT: tk.exp
// CHECK: "tk.require"
// CHECK: "tk.require"
// CHECK-NOT: tk.gather
// CHECK: "tk.neg"(%arg0)
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "lower"} {
  func.func @main(%arg0: tensor<4xf32>, %arg1: tensor<2xsi64>) -> tensor<4xf32> {
    %0 = "tk.exp"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
    %1 = "tk.reduce"(%arg1) {axes = [0], combine = "min"} : (tensor<2xsi64>) -> tensor<1xsi64>
    %2 = "tk.reshape"(%1) : (tensor<1xsi64>) -> tensor<si64>
    %3 = "tk.reduce"(%arg1) {axes = [0], combine = "max"} : (tensor<2xsi64>) -> tensor<1xsi64>
    %4 = "tk.reshape"(%3) : (tensor<1xsi64>) -> tensor<si64>
    %5 = "tk.concat"(%1, %3) {axis = 0 : i64} : (tensor<1xsi64>, tensor<1xsi64>) -> tensor<2xsi64>
    "tk.bind"(%5) {binds = [#tk.dim<"_v0">, #tk.dim<"_v1">]} : (tensor<2xsi64>) -> ()
    "tk.require"() {condition = #tk.dim<"-less(_v0, -4) + 1">, message = ["index ", #tk.dim<"_v0">, " is out of range for an axis of size ", "4"]} : () -> ()
    "tk.require"() {condition = #tk.dim<"less(_v1, 4)">, message = ["index ", #tk.dim<"_v1">, " is out of range for an axis of size ", "4"]} : () -> ()
    %6 = "tk.constant"() {value = dense<0> : tensor<si64>} : () -> tensor<si64>
    %7 = "tk.view"(%6) {map = []} : (tensor<si64>) -> tensor<2xsi64>
    %8 = "tk.less"(%arg1, %7) : (tensor<2xsi64>, tensor<2xsi64>) -> tensor<2xi1>
    %9 = "tk.constant"() {value = dense<4> : tensor<si64>} : () -> tensor<si64>
    %10 = "tk.view"(%9) {map = []} : (tensor<si64>) -> tensor<2xsi64>
    %11 = "tk.add"(%arg1, %10) : (tensor<2xsi64>, tensor<2xsi64>) -> tensor<2xsi64>
    %12 = "tk.select"(%8, %11, %arg1) : (tensor<2xi1>, tensor<2xsi64>, tensor<2xsi64>) -> tensor<2xsi64>
    %13 = "tk.gather"(%arg0, %12) {axes = [0], map = [0]} : (tensor<4xf32>, tensor<2xsi64>) -> tensor<2xf32>
    %14 = "tk.neg"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
    return %14 : tensor<4xf32>
  }
}
