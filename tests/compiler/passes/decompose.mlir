// RUN: tensorkiln opt %s --passes=decompose --target-triple=x86_64-linux-gnu --target-cpu=x86-64-v3 | FileCheck %s

// A softmax takes one division for each row.
// CHECK-NOT: tk.softmax
// CHECK: combine = "max_of_numbers"
// CHECK: "tk.exp"
// CHECK: combine = "add"
// CHECK: "tk.div"{{.*}} -> tensor<2x1xf32>
// CHECK: "tk.mul"
module attributes {tk.entry = "main", tk.signature = "{}", tk.stage = "integers"} {
  func.func @main(%arg0: tensor<2x8xf32>) -> tensor<2x8xf32> {
    %0 = "tk.softmax"(%arg0) {axes = [1], rescues = "none"} : (tensor<2x8xf32>) -> tensor<2x8xf32>
    return %0 : tensor<2x8xf32>
  }
}
