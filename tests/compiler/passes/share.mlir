// RUN: tensorkiln opt %s --passes=share | FileCheck %s

// Each branch has brought the same two numbers, and then both use the first's.
// CHECK-COUNT-2: dense_resource<first>
// CHECK-NOT: second
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "prune"} {
  func.func @main(%x: tensor<?xf32, #tk.dims<"N">>) -> tensor<2xf32> {
    %y = "tk.if"() ({
      %one = "tk.constant"() {value = dense_resource<first> : tensor<2xf32>} : () -> tensor<2xf32>
      "tk.yield"(%one) : (tensor<2xf32>) -> ()
    }, {
      %other = "tk.constant"() {value = dense_resource<second> : tensor<2xf32>} : () -> tensor<2xf32>
      "tk.yield"(%other) : (tensor<2xf32>) -> ()
    }) {binds = [], condition = #tk.dim<"equal(1, N)">} : () -> tensor<2xf32>
    return %y : tensor<2xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      first: "0x040000000000803F00000040",
      second: "0x040000000000803F00000040"
    }
  }
#-}
