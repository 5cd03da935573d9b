// RUN: tensorkiln opt %s --passes=layers | FileCheck %s

// Layers of two nodes come again and again. The note is on the first.
// CHECK: "onnx.MatMul"({{.*}}) {tk.repeats = [2, 11]}
// CHECK-NOT: tk.repeats
module attributes {tk.binding = "output-elements", tk.entry = "main", tk.stage = "parse"} {
  func.func @main(%arg0: !onnx.tensor<[2,2],f32>) -> !tk.unknown attributes {tk.opsets = #tk.dict<[["", 21]]>, tk.output_names = ["h12"], tk.output_types = [!tk.unknown]} {
    %0 = "onnx.Constant"() {value = dense<0.000000e+00> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %1 = "onnx.Constant"() {value = dense<1.000000e+00> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %2 = "onnx.Constant"() {value = dense<2.000000e+00> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %3 = "onnx.Constant"() {value = dense<3.000000e+00> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %4 = "onnx.Constant"() {value = dense<4.000000e+00> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %5 = "onnx.Constant"() {value = dense<5.000000e+00> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %6 = "onnx.Constant"() {value = dense<6.000000e+00> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %7 = "onnx.Constant"() {value = dense<7.000000e+00> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %8 = "onnx.Constant"() {value = dense<8.000000e+00> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %9 = "onnx.Constant"() {value = dense<9.000000e+00> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %10 = "onnx.Constant"() {value = dense<1.000000e+01> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %11 = "onnx.Constant"() {value = dense<1.100000e+01> : tensor<2x2xf32>} : () -> !onnx.tensor<[2,2],f32>
    %12 = "onnx.MatMul"(%arg0, %0) : (!onnx.tensor<[2,2],f32>, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %13 = "onnx.Relu"(%12) : (!tk.unknown) -> !tk.unknown
    %14 = "onnx.MatMul"(%13, %1) : (!tk.unknown, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %15 = "onnx.Relu"(%14) : (!tk.unknown) -> !tk.unknown
    %16 = "onnx.MatMul"(%15, %2) : (!tk.unknown, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %17 = "onnx.Relu"(%16) : (!tk.unknown) -> !tk.unknown
    %18 = "onnx.MatMul"(%17, %3) : (!tk.unknown, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %19 = "onnx.Relu"(%18) : (!tk.unknown) -> !tk.unknown
    %20 = "onnx.MatMul"(%19, %4) : (!tk.unknown, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %21 = "onnx.Relu"(%20) : (!tk.unknown) -> !tk.unknown
    %22 = "onnx.MatMul"(%21, %5) : (!tk.unknown, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %23 = "onnx.Relu"(%22) : (!tk.unknown) -> !tk.unknown
    %24 = "onnx.MatMul"(%23, %6) : (!tk.unknown, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %25 = "onnx.Relu"(%24) : (!tk.unknown) -> !tk.unknown
    %26 = "onnx.MatMul"(%25, %7) : (!tk.unknown, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %27 = "onnx.Relu"(%26) : (!tk.unknown) -> !tk.unknown
    %28 = "onnx.MatMul"(%27, %8) : (!tk.unknown, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %29 = "onnx.Relu"(%28) : (!tk.unknown) -> !tk.unknown
    %30 = "onnx.MatMul"(%29, %9) : (!tk.unknown, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %31 = "onnx.Relu"(%30) : (!tk.unknown) -> !tk.unknown
    %32 = "onnx.MatMul"(%31, %10) : (!tk.unknown, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %33 = "onnx.Relu"(%32) : (!tk.unknown) -> !tk.unknown
    %34 = "onnx.MatMul"(%33, %11) : (!tk.unknown, !onnx.tensor<[2,2],f32>) -> !tk.unknown
    %35 = "onnx.Relu"(%34) : (!tk.unknown) -> !tk.unknown
    return %35 : !tk.unknown
  }
}
