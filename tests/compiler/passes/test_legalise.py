import math

import ml_dtypes
import numpy as np
import pytest
from tests.support.mlir import compile_error, compile_text, lines_and_codes

import tensorkiln
from tensorkiln.diagnostics import Outcome
from tensorkiln.ir.dialects.math import SIGNATURES


def run(model, *inputs):
    return [output.tolist() for output in model.run([np.asarray(x) for x in inputs])]


def applying(names, arity, type):
    """A function that returns each named operation of its arguments."""
    operands = ", ".join(f"%x{position}" for position in range(arity))
    arguments = ", ".join(f"%x{position}: {type}" for position in range(arity))
    body = "".join(f"%r{number} = {name} {operands} : {type}\n" for number, name in enumerate(names))
    results, types = ", ".join(f"%r{number}" for number in range(len(names))), ", ".join([type] * len(names))
    return f"func.func @f({arguments}) -> ({types}) {{\n{body}return {results} : {types}\n}}"


SUM_OF_STEPS = """func.func @f(%start: i8, %stop: i8, %step: i8) -> f64 {
  %zero = arith.constant 0 : i64
  %sum = scf.for %i = %start to %stop step %step iter_args(%total = %zero) -> (i64) : i8 {
    %wide = arith.extsi %i : i8 to i64
    %next = arith.addi %total, %wide : i64
    scf.yield %next : i64
  }
  %real = arith.sitofp %sum : i64 to f64
  return %real : f64
}"""


def test_a_loop_runs_for_any_bounds_without_wrapping(tmp_path):
    model = compile_text(SUM_OF_STEPS, tmp_path)
    for bounds in [(0, 10, 1), (5, 5, 1), (7, -7, 2), (-128, 127, 100), (120, 127, 5)]:
        assert run(model, *map(np.int8, bounds)) == [sum(range(*bounds))]
    with pytest.raises(tensorkiln.RunError, match=r"m\.mlir:3:10: the step is 0"):
        run(model, *map(np.int8, (0, 1, 0)))


def test_demotion_gives_f32(tmp_path):
    (result,) = compile_text(SUM_OF_STEPS, tmp_path, "--demote-f64-to-f32").run([np.array(x, "i1") for x in (0, 4, 1)])
    assert (result.dtype, result) == (np.float32, 6)


def test_integer_arithmetic_has_mlirs_meaning(tmp_path):
    rules = {
        "divsi": lambda x, y: math.trunc(x / y),
        "remsi": lambda x, y: int(math.fmod(x, y)),
        "ceildivsi": lambda x, y: math.ceil(x / y),
        "floordivsi": lambda x, y: x // y,
        "divui": lambda x, y: (x % 256) // (y % 256),
        "ceildivui": lambda x, y: math.ceil((x % 256) / (y % 256)),
        "remui": lambda x, y: (x % 256) % (y % 256),
        "shli": lambda x, y: x << y % 256,
        "shrsi": lambda x, y: x >> y % 256,
        "shrui": lambda x, y: x % 256 >> y % 256,
        "minui": lambda x, y: min(x % 256, y % 256),
        "muli": lambda x, y: x * y,
    }
    model = compile_text(applying([f"arith.{name}" for name in rules], 2, "vector<4xi8>"), tmp_path)
    xs, ys = [7, -7, -128, 100], [-2, 2, 3, 10]
    expected = [[(rule(x, y) + 128) % 256 - 128 for x, y in zip(xs, ys, strict=True)] for rule in rules.values()]
    assert run(model, np.int8(xs), np.int8(ys)) == expected
    with pytest.raises(tensorkiln.RunError, match=r"arith\.divsi at m\.mlir:2:7: division by zero"):
        run(model, np.int8(xs), np.int8([1, 1, 0, 1]))
    with pytest.raises(tensorkiln.RunError, match="-128 divided by -1 overflows"):
        run(model, np.int8(xs), np.int8([1, 1, -1, 1]))


def test_bits_are_counted(tmp_path):
    model = compile_text(applying(["math.ctlz", "math.cttz", "math.ctpop", "math.absi"], 1, "vector<3xi16>"), tmp_path)
    assert run(model, np.int16([0, 12, -2])) == [[16, 12, 0], [16, 2, 1], [0, 2, 15], [0, 12, 2]]


@pytest.mark.parametrize(("type", "dtype"), [("f64", np.float64), ("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_every_function_of_one_float_is_computed(type, dtype, tmp_path):
    own = {"absf": abs, "round": lambda x: math.floor(x + 0.5), "roundeven": round, "rsqrt": lambda x: x**-0.5}
    names = [name for name, (arity, family) in SIGNATURES.items() if arity == 1 and "float" in family.description]
    model = compile_text(applying([f"math.{name}" for name in names], 1, type), tmp_path)
    for x in (0.5, 2.5):
        for name, result in zip(names, model.run([np.array(x, dtype)]), strict=True):
            try:
                expected = (own.get(name) or getattr(math, name))(x)
            except ValueError:
                expected = math.nan
            assert float(result) == pytest.approx(expected, rel=float(ml_dtypes.finfo(dtype).eps) * 2, nan_ok=True), (
                name
            )


def test_functions_of_two_floats_treat_nan_as_mlir_does(tmp_path):
    names = ["arith.maximumf", "arith.minnumf", "arith.remf", "math.powf", "math.atan2", "math.copysign"]
    x, y = np.float32([np.nan, 5.5]), np.float32([1, -2])
    expected = [f(x, y) for f in (np.maximum, np.fmin, np.fmod, np.power, np.arctan2, np.copysign)]
    np.testing.assert_allclose(compile_text(applying(names, 2, "vector<2xf32>"), tmp_path).run([x, y]), expected, 1e-6)


TRANSPOSE = """func.func @f(%in: memref<?x3xf32>, %skew: index) -> memref<3x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %rows = memref.dim %in, %c0 : memref<?x3xf32>
  %out = memref.alloc(%rows) : memref<3x?xf32>
  scf.for %i = %c0 to %rows step %c1 {
    scf.for %j = %c0 to %c3 step %c1 {
      %k = arith.addi %j, %skew : index
      %x = memref.load %in[%i, %k] : memref<?x3xf32>
      memref.store %x, %out[%j, %i] : memref<3x?xf32>
    }
  }
  return %out : memref<3x?xf32>
}"""


def test_memrefs_of_dynamic_size_go_in_and_out_and_are_bounds_checked(tmp_path):
    model = compile_text(TRANSPOSE, tmp_path)
    assert model.input_names == ["in", "skew"]
    for rows in (2, 0, 50):
        x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
        assert run(model, x, 0) == [x.T.tolist()]
    for skew, index in ((1, 3), (-1, -1)):
        with pytest.raises(tensorkiln.RunError, match=f"m.mlir:10:12: the index {index} is out of bounds for axis 1"):
            run(model, x, skew)


def test_a_function_without_results_gives_the_arguments_that_it_writes(tmp_path):
    text = """
    func.func private @put(%x: i1, %to: memref<2xi1>, %at: index) {
      memref.store %x, %to[%at] : memref<2xi1>
      return
    }
    func.func @f(%in: memref<i1>, %out: memref<2xi1>) {
      %c1 = arith.constant 1 : index
      %x = memref.load %in[] : memref<i1>
      call @put(%x, %out, %c1) : (i1, memref<2xi1>, index) -> ()
      return
    }"""
    model, out = compile_text(text, tmp_path), np.zeros(2, bool)
    assert (model.output_names, run(model, True, out), out.tolist()) == (["out"], [[False, True]], [False, False])


def test_recursion_keeps_each_calls_memory_apart_and_is_bounded(tmp_path):
    text = """func.func @triangle(%n: i64) -> i64 {
      %one = arith.constant 1 : i64
      %cell = memref.alloca() : memref<i64>
      memref.store %n, %cell[] : memref<i64>
      %done = arith.cmpi eq, %n, %one : i64
      %result = scf.if %done -> i64 { scf.yield %one : i64 } else {
        %less = arith.subi %n, %one : i64
        %rest = func.call @triangle(%less) : (i64) -> i64
        %kept = memref.load %cell[] : memref<i64>
        %sum = arith.addi %rest, %kept : i64
        scf.yield %sum : i64
      }
      return %result : i64
    }"""
    model = compile_text(text, tmp_path)
    assert run(model, 100) == [5050]
    with pytest.raises(tensorkiln.RunError, match="calls nest more than"):
        run(model, 0)


def test_globals_start_each_run_at_their_initial_value_and_carried_memory_is_not_reused(tmp_path):
    text = """memref.global @seed : memref<2xi32> = sparse<[[1]], [1]>
    func.func @fibonacci(%n: index) -> (memref<2xi32>, memref<2xi32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %seed = memref.get_global @seed : memref<2xi32>
      %last = scf.for %i = %c0 to %n step %c1 iter_args(%old = %seed) -> memref<2xi32> {
        %new = memref.alloc() : memref<2xi32>
        %b = memref.load %old[%c1] : memref<2xi32>
        memref.store %b, %new[%c0] : memref<2xi32>
        %a = memref.load %old[%c0] : memref<2xi32>
        %sum = arith.addi %a, %b : i32
        memref.store %sum, %new[%c1] : memref<2xi32>
        scf.yield %new : memref<2xi32>
      }
      memref.copy %last, %seed : memref<2xi32> to memref<2xi32>
      return %last, %seed : memref<2xi32>, memref<2xi32>
    }"""
    model = compile_text(text, tmp_path)
    assert run(model, 10) == run(model, 10) == [[55, 89], [55, 89]]


def test_vectors_are_moved_under_masks_that_are_bounds_checked(tmp_path):
    text = """func.func @f(%m: memref<?xf32>, %i: index, %mask: vector<4xi1>)
        -> (vector<4xf32>, vector<3xf32>, f32, memref<?xf32>) {
      %c0 = arith.constant 0 : index
      %ones = arith.constant dense<1.0> : vector<4xf32>
      %back = arith.constant dense<[0, -1, -2, -3]> : vector<4xi32>
      %some = vector.maskedload %m[%i], %mask, %ones : memref<?xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
      %picked = vector.gather %m[%i] [%back], %mask, %ones
          : memref<?xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
      %x = vector.extract %picked[1] : f32 from vector<4xf32>
      %y = vector.extract %some[%c0] : f32 from vector<4xf32>
      %pair = vector.from_elements %x, %y : vector<2xf32>
      %mixed = vector.shuffle %pair, %some [1, 5, 0] : vector<2xf32>, vector<4xf32>
      %changed = vector.insert %x, %some [3] : f32 into vector<4xf32>
      %largest = vector.reduction <maximumf>, %changed : vector<4xf32> into f32
      vector.maskedstore %m[%c0], %mask, %picked : memref<?xf32>, vector<4xi1>, vector<4xf32>
      return %changed, %mixed, %largest, %m : vector<4xf32>, vector<3xf32>, f32, memref<?xf32>
    }"""
    model, m = compile_text(text, tmp_path), np.float32([10, 20, 30, 40])
    assert run(model, m, 2, [True, True, False, False]) == [[30, 40, 1, 20], [30, 1, 20], 40, [30, 20, 30, 40]]
    with pytest.raises(tensorkiln.RunError, match=r"vector\.maskedload .* outside the size 4"):
        run(model, m, 2, [True, True, True, False])


def test_what_cannot_be_compiled_is_named_at_its_line(tmp_path):
    text = """func.func private @sinf(f32) -> f32
    func.func @f(%x: f32) -> f32 {
      %y = call @sinf(%x) : (f32) -> f32
      %z = "onnx.Abs"(%y) : (f32) -> f32
      return %z : f32
    }"""
    error = compile_error(text, tmp_path)
    assert (error.outcome, lines_and_codes(error)) == (
        Outcome.UNSUPPORTED,
        [(3, "unsupported-operation"), (4, "unsupported-dialect")],
    )
    error = compile_error(applying(["arith.addf"], 2, "vector<2x2xf32>"), tmp_path)
    assert lines_and_codes(error) == [(1, "unsupported-type")]


@pytest.mark.parametrize("part", ["f32", "f64"])
def test_a_sparse_complex_global_is_read_and_moved(part, tmp_path):
    type = f"memref<3xcomplex<{part}>>"
    text = f"""memref.global "private" constant @g : {type} = sparse<[[1]], [(1.0, -2.0)]>
    func.func @f(%i: index) -> ({type}, complex<{part}>) {{
      %g = memref.get_global @g : {type}
      %x = memref.load %g[%i] : {type}
      return %g, %x : {type}, complex<{part}>
    }}"""
    assert run(compile_text(text, tmp_path), 1) == [[0, 1 - 2j, 0], 1 - 2j]


def test_a_function_may_give_nothing(tmp_path):
    assert run(compile_text("func @f() { return }", tmp_path)) == []
