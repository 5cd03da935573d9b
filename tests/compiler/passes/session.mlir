// RUN: tensorkiln opt %s --decoder --passes=recognise,session,slices | FileCheck %s

// Both caches have one past, and the logits are computed for the last token alone.
// CHECK: tk.session
// CHECK: func.func @step({{.*}}%arg1: tensor<?x?x16xf32, #tk.dims<"n0", "[[PAST:past[0-9]*]]", 16>>
// CHECK-SAME: %arg2: tensor<?x?x16xf32, #tk.dims<"n0", "[[PAST]]", 16>>
// CHECK: "tk.attention"
// CHECK: "tk.tanh"{{.*}} -> tensor<?x1x16xf32
// CHECK: "tk.matmul"{{.*}} -> tensor<?x1x16xf32
!ids = !torch.vtensor<[?,?],si64>
!rows = !torch.vtensor<[?,?,16],f32>
!scores = !torch.vtensor<[?,?,?],f32>
func.func @step(%ids: !ids, %keys: !rows, %values: !rows) -> (!rows, !rows, !rows) attributes {torch.onnx_meta.opset_version = 21 : si64} {
  %table = torch.operator "onnx.Constant"() {torch.onnx.value = dense<0.5> : tensor<40x16xf32>} : () -> !torch.vtensor<[40,16],f32>
  %x = torch.operator "onnx.Gather"(%table, %ids) : (!torch.vtensor<[40,16],f32>, !ids) -> !rows
  %v = torch.operator "onnx.Neg"(%x) : (!rows) -> !rows
  %all_keys = torch.operator "onnx.Concat"(%keys, %x) {torch.onnx.axis = 1 : si64} : (!rows, !rows) -> !rows
  %all_values = torch.operator "onnx.Concat"(%values, %v) {torch.onnx.axis = 1 : si64} : (!rows, !rows) -> !rows
  %columns = torch.operator "onnx.Transpose"(%all_keys) {torch.onnx.perm = [0 : si64, 2 : si64, 1 : si64]} : (!rows) -> !torch.vtensor<[?,16,?],f32>
  %s = torch.operator "onnx.MatMul"(%x, %columns) : (!rows, !torch.vtensor<[?,16,?],f32>) -> !scores
  %w = torch.operator "onnx.Softmax"(%s) : (!scores) -> !scores
  %mixed = torch.operator "onnx.MatMul"(%w, %all_values) : (!scores, !rows) -> !rows
  %hidden = torch.operator "onnx.Tanh"(%mixed) : (!rows) -> !rows
  %head = torch.operator "onnx.Constant"() {torch.onnx.value = dense<0.25> : tensor<16x16xf32>} : () -> !torch.vtensor<[16,16],f32>
  %y = torch.operator "onnx.MatMul"(%hidden, %head) : (!rows, !torch.vtensor<[16,16],f32>) -> !rows
  return %y, %all_keys, %all_values : !rows, !rows, !rows
}
