// RUN: tensorkiln opt %s --passes=legalise | FileCheck %s

// A loop stays a loop however many trips it has, and a memref becomes an address and its dynamic size.
// CHECK: func.func @function0.last(%{{.*}}: index, %[[BASE:.*]]: memref<?xf32>, %{{.*}}: index) -> f32
// CHECK: scf.for
// CHECK: "tk.assert"{{.*}}is out of bounds for axis 0
// CHECK: "tk.assert"{{.*}}is out of bounds for axis 1
// CHECK: memref.load %[[BASE]]
// CHECK-NOT: memref.load %[[BASE]]
// CHECK: func.func @tk_main()
func.func @last(%rows: memref<?x8xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %trips = arith.constant 1000000 : index
  %zero = arith.constant 0.0 : f32
  %last = scf.for %i = %c0 to %trips step %c1 iter_args(%seen = %zero) -> f32 {
    %x = memref.load %rows[%i, %c1] : memref<?x8xf32>
    scf.yield %x : f32
  }
  return %last : f32
}
