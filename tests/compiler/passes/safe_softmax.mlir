// RUN: tensorkiln opt %s --passes=recognise | FileCheck %s

// As torch-mlir spells attention: the guard has a whole tensor of zeros, and views stand around the softmax.
// CHECK-NOT: "tk.equal"
// CHECK: "tk.attention"{{.*}}rescues = "hidden"
!q = !torch.vtensor<[2,9,32],f32>
!s = !torch.vtensor<[1,2,9,9],f32>
!f = !torch.vtensor<[2,9,9],f32>
!r = !torch.vtensor<[1,2,9,1],f32>
func.func @main(%q: !q, %k: !torch.vtensor<[2,32,9],f32>, %v: !q, %mask: !torch.vtensor<[1,1,9,9],f32>) -> !q {
  %zero = torch.vtensor.literal(dense<0.0> : tensor<1x2x9x9xf32>) : !s
  %int1 = torch.constant.int 1
  %int2 = torch.constant.int 2
  %int9 = torch.constant.int 9
  %last = torch.constant.int -1
  %true = torch.constant.bool true
  %none = torch.constant.none
  %one = torch.constant.float 1.0
  %hidden = torch.constant.float 0xFFF0000000000000
  %0 = torch.aten.bmm %q, %k : !q, !torch.vtensor<[2,32,9],f32> -> !f
  %1 = torch.prim.ListConstruct %int1, %int2, %int9, %int9 : (!torch.int, !torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %2 = torch.aten.view %0, %1 : !f, !torch.list<int> -> !s
  %x = torch.aten.add.Tensor %2, %mask, %int1 : !s, !torch.vtensor<[1,1,9,9],f32>, !torch.int -> !s
  %values, %indices = torch.aten.max.dim %x, %last, %true : !s, !torch.int, !torch.bool -> !r, !torch.vtensor<[1,2,9,1],si64>
  %3 = torch.aten.sub.Tensor %x, %values, %one : !s, !r, !torch.float -> !s
  %4 = torch.aten.exp %3 : !s -> !s
  %5 = torch.prim.ListConstruct %last : (!torch.int) -> !torch.list<int>
  %6 = torch.aten.sum.dim_IntList %4, %5, %true, %none : !s, !torch.list<int>, !torch.bool, !torch.none -> !r
  %7 = torch.aten.div.Tensor %4, %6 : !s, !r -> !s
  %8 = torch.aten.eq.Scalar %x, %hidden : !s, !torch.float -> !torch.vtensor<[1,2,9,9],i1>
  %9 = torch.aten.all.dim %8, %last, %true : !torch.vtensor<[1,2,9,9],i1>, !torch.int, !torch.bool -> !torch.vtensor<[1,2,9,1],i1>
  %10 = torch.aten.where.self %9, %zero, %7 : !torch.vtensor<[1,2,9,1],i1>, !s, !s -> !s
  %11 = torch.prim.ListConstruct %int2, %int9, %int9 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %12 = torch.aten.view %10, %11 : !s, !torch.list<int> -> !f
  %13 = torch.aten.bmm %12, %v : !f, !q -> !q
  return %13 : !q
}
