// This model is wrong on purpose: %sizes asks for 46 columns, and the result is declared with 64.
func.func @upsample(%image: !torch.vtensor<[1,3,32,32],f32>) -> !torch.vtensor<[1,3,64,64],f32>
    attributes {torch.onnx_meta.opset_version = 19 : si64} {
  %none = torch.constant.none
  %sizes = torch.vtensor.literal(dense<[1, 3, 64, 46]> : tensor<4xsi64>) : !torch.vtensor<[4],si64>
  %large = torch.operator "onnx.Resize"(%image, %none, %none, %sizes) {torch.onnx.mode = "linear"}
      : (!torch.vtensor<[1,3,32,32],f32>, !torch.none, !torch.none, !torch.vtensor<[4],si64>)
      -> !torch.vtensor<[1,3,64,64],f32>
  %result = torch.operator "onnx.Relu"(%large) : (!torch.vtensor<[1,3,64,64],f32>) -> !torch.vtensor<[1,3,64,64],f32>
  return %result : !torch.vtensor<[1,3,64,64],f32>
}
