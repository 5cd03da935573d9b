// RUN: tensorkiln opt %s --split-input-file --verify-diagnostics --passes=lower,prune | FileCheck %s

// A shape that is computed from dynamic sizes leaves no operation behind.
// CHECK-LABEL: func.func @flatten
// CHECK-NOT: tk.dims"
// CHECK: "tk.reshape"(%arg0) {{.*}} -> tensor<?x12xf32, #tk.dims<"{{.*}}", 12>>
// CHECK-NEXT: return
func.func @flatten(%x: !torch.vtensor<[?,3,4],f32>) -> !torch.vtensor<[?,12],f32> attributes {torch.onnx_meta.opset_version = 21 : si64} {
  %batch = torch.operator "onnx.Shape"(%x) {torch.onnx.end = 1 : si64} : (!torch.vtensor<[?,3,4],f32>) -> !torch.vtensor<[1],si64>
  %rest = torch.vtensor.literal(dense<12> : tensor<1xsi64>) : !torch.vtensor<[1],si64>
  %shape = torch.operator "onnx.Concat"(%batch, %rest) {torch.onnx.axis = 0 : si64} : (!torch.vtensor<[1],si64>, !torch.vtensor<[1],si64>) -> !torch.vtensor<[2],si64>
  %y = torch.operator "onnx.Reshape"(%x, %shape) : (!torch.vtensor<[?,3,4],f32>, !torch.vtensor<[2],si64>) -> !torch.vtensor<[?,12],f32>
  return %y : !torch.vtensor<[?,12],f32>
}

// -----

// Independent errors come together, and what depends on one is not blamed.
!row = !torch.vtensor<[3],f32>
func.func @two_faults(%x: !row, %n: !torch.vtensor<[3],si64>) -> (!row, !row) attributes {torch.onnx_meta.opset_version = 21 : si64} {
  // expected-error @+1 {{must have one type}}
  %sum = torch.operator "onnx.Add"(%x, %n) : (!row, !torch.vtensor<[3],si64>) -> !row
  %root = torch.operator "onnx.Sqrt"(%sum) : (!row) -> !row
  // expected-error @+1 {{no attribute 'axes'}}
  %soft = torch.operator "onnx.Softmax"(%x) {torch.onnx.axes = 0 : si64} : (!row) -> !row
  return %root, %soft : !row, !row
}
