// RUN: iree-compile %s --iree-hal-target-backends=llvm-cpu -o /dev/null
#source = loc("model.py":12:3)
!row = !torch.vtensor<[3],f32>
module {
  func.func @main(%arg0: !torch.vtensor<[?,3],f32> loc("x"), %arg1: !torch.vtensor<[],i1>) -> (!torch.vtensor<[?,3],f32>, !torch.vtensor<[2],si64>) attributes {torch.onnx_meta.ir_version = 9 : si64, torch.onnx_meta.opset_version = 19 : si64} {
    %none = torch.constant.none
    %0 = torch.vtensor.literal(dense_resource<bias> : tensor<3xf32>) : !row
    %1 = torch.operator "onnx.Add"(%arg0, %0) : (!torch.vtensor<[?,3],f32>, !row) -> !torch.vtensor<[?,3],f32> loc(#add)
    %2 = torch.operator "onnx.If"(%arg1) : (!torch.vtensor<[],i1>) -> !torch.vtensor<[?,3],f32> {
      %5 = torch.operator "onnx.Constant"() {torch.onnx.value = dense<2.000000e+00> : tensor<f32>} : () -> !torch.vtensor<[],f32>
      %6 = torch.operator "onnx.Clip"(%1, %none, %5) : (!torch.vtensor<[?,3],f32>, !torch.none, !torch.vtensor<[],f32>) -> !torch.vtensor<[?,3],f32>
      torch.operator_terminator %6 : !torch.vtensor<[?,3],f32>
    }, {
      %5 = func.call @scaled(%1) : (!torch.vtensor<[?,3],f32>) -> !torch.vtensor<[?,3],f32>
      torch.operator_terminator %5 : !torch.vtensor<[?,3],f32>
    }
    %3 = torch.operator "onnx.Transpose"(%2) {torch.onnx.perm = [1 : si64, 0 : si64]} : (!torch.vtensor<[?,3],f32>) -> !torch.vtensor<[3,?],f32>
    %4 = torch.operator "onnx.Shape"(%3) : (!torch.vtensor<[3,?],f32>) -> !torch.vtensor<[2],si64>
    return %2, %4 : !torch.vtensor<[?,3],f32>, !torch.vtensor<[2],si64>
  }
  func.func private @scaled(%arg0: !torch.vtensor<[?,3],f32>) -> !torch.vtensor<[?,3],f32> attributes {torch.onnx_meta.opset_version = 13 : si64} {
    %0 = torch.vtensor.literal(sparse<[[0], [2]], [1.0, -1.0]> : tensor<3xf32>) : !row
    %1 = torch.operator "onnx.Mul"(%arg0, %0) : (!torch.vtensor<[?,3],f32>, !row) -> !torch.vtensor<[?,3],f32>
    return %1 : !torch.vtensor<[?,3],f32>
  }
}
#add = loc("add_bias"(#source))

{-#
  dialect_resources: {
    builtin: {
      bias: "0x040000000000803F0000004000004040"
    }
  }
#-}
