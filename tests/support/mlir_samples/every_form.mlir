// Each custom form, with each of its optional parts.
!row = memref<8xf32>
#note = {kind = "sample", sizes = array<i64: 1, -2>}

module @sample attributes {demo.note = #note} {
  memref.global "private" constant @table : memref<4xi32> = dense<[3, 1, 4, 1]>
  memref.global @scratch : memref<2x2xf32> = uninitialized
  func.func private @outside(i32, f32 {demo.hint}) -> (f32 {demo.hint = 1 : i8})

  func.func private @scalars(%a: i32, %x: f32) -> (i32, f32) attributes {demo.flag} {
    %two = arith.constant 2 : i32
    %half = arith.constant 0.5 : f32
    %nan = arith.constant 0x7FC00001 : f32
    %yes = arith.constant true
    %sum = arith.addi %a, %two overflow<nsw> : i32
    %quotient = arith.divsi %sum, %two : i32
    %less = arith.cmpi slt, %quotient, %a : i32
    %unordered = arith.cmpf uno, %x, %nan : f32
    %both = arith.andi %less, %unordered : i1
    %either = arith.ori %both, %yes : i1
    %chosen = arith.select %either, %sum, %a : i32
    %real = arith.sitofp %chosen : i32 to f32
    %product = arith.mulf %real, %half fastmath<fast> : f32
    %negated = arith.negf %product : f32
    %fused = math.fma %negated, %x, %half : f32
    %root = math.sqrt %fused : f32
    return %chosen, %root : i32, f32
  }

  func.func private @vectors(%row: !row, %i: index) -> f32 {
    %mask = arith.constant dense<[true, false, true, true]> : vector<4xi1>
    %offsets = arith.constant dense<[3, 2, 1, 0]> : vector<4xi32>
    %zeros = arith.constant dense<0.0> : vector<4xf32>
    %whole = vector.load %row[%i] : !row, vector<4xf32>
    %some = vector.maskedload %row[%i], %mask, %zeros : !row, vector<4xi1>, vector<4xf32> into vector<4xf32>
    %picked = vector.gather %row[%i] [%offsets], %mask, %zeros : !row, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
    %first = vector.extract %whole[0] : f32 from vector<4xf32>
    %any = vector.extract %some[%i] : f32 from vector<4xf32>
    %spread = vector.broadcast %first : f32 to vector<4xf32>
    %changed = vector.insert %any, %spread [2] : f32 into vector<4xf32>
    %mixed = vector.shuffle %changed, %picked [0, 7, 2, 5] : vector<4xf32>, vector<4xf32>
    %built = vector.from_elements %first, %any, %any, %first : vector<4xf32>
    %fused = vector.fma %mixed, %built, %whole : vector<4xf32>
    %blend = arith.select %mask, %fused, %some : vector<4xi1>, vector<4xf32>
    vector.store %blend, %row[%i] : !row, vector<4xf32>
    vector.maskedstore %row[%i], %mask, %mixed : !row, vector<4xi1>, vector<4xf32>
    %total = vector.reduction <add>, %blend, %first : vector<4xf32> into f32
    return %total : f32
  }

  func.func @main(%input: memref<?xf32>, %n: i32) -> (f32, i32) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0.0 : f32
    %size = memref.dim %input, %c0 : memref<?xf32>
    %copy = memref.alloc(%size) : memref<?xf32>
    memref.copy %input, %copy : memref<?xf32> to memref<?xf32>
    %row = memref.alloca() : !row
    %loose = memref.cast %row : !row to memref<?xf32>
    %total = scf.for %i = %c0 to %size step %c1 iter_args(%running = %zero) -> (f32) {
      %x = memref.load %copy[%i] : memref<?xf32>
      %positive = arith.cmpf ogt, %x, %zero : f32
      %kept = scf.if %positive -> (f32) {
        scf.yield %x : f32
      } else {
        scf.yield %zero : f32
      }
      scf.if %positive {
        memref.store %x, %loose[%c0] : memref<?xf32>
      }
      %next = arith.addf %running, %kept : f32
      scf.yield %next : f32
    }
    memref.dealloc %copy : memref<?xf32>
    %table = memref.get_global @table : memref<4xi32>
    %step = memref.load %table[%c1] : memref<4xi32>
    scf.for %k = %step to %n step %step : i32 {
      %ignored = func.call @vectors(%row, %c0) : (!row, index) -> f32
    }
    %pair:2 = call @scalars(%n, %total) : (i32, f32) -> (i32, f32)
    %last = scf.while (%count = %pair#0) : (i32) -> i32 {
      %more = arith.cmpi sgt, %count, %step : i32
      scf.condition(%more) %count : i32
    } do {
    ^bb0(%count: i32):
      %fewer = arith.subi %count, %step : i32
      scf.yield %fewer : i32
    }
    return %pair#1, %last : f32, i32
  }
}
