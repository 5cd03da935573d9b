import pytest
from tests.support.mlir import lines_and_codes, parse, parse_error

from tensorkiln.diagnostics import Findings, Location, Outcome
from tensorkiln.ir.operations import Block, Operation, make_function, make_module
from tensorkiln.ir.types import F32
from tensorkiln.ir.verifier import verify

ARGUMENTS = "%x: f32, %n: i32, %i: index, %c: i1, %m: memref<4x?xf32>, %v: vector<4xf32>"


def in_function(body):
    return f"func.func @f({ARGUMENTS}) {{\n{body}\nreturn\n}}"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("%a = arith.negf %b : f32\n%b = arith.negf %x : f32", "operand #0 (%b) does not dominate this use"),
        ("%a = arith.negf %a : f32", "does not dominate"),
        ("return", "must be the last operation"),
        ("func.func @g() -> f32 { return %x : f32 }", "defined outside the region"),
        ("scf.if %c { func.return }", "to end with 'scf.yield'"),
        ('"scf.if"(%c) ({ ^bb0: }, {}) : (i1) -> ()', "empty block"),
        ("%a = scf.if %c -> f32 { scf.yield %x : f32 }", "must have an else block"),
        ("%a = scf.for %k = %i to %i step %i iter_args(%s = %x) -> f32 { scf.yield %n : i32 }", "(f32), but got (i32)"),
        ("scf.for %k = %x to %x step %x : f32 {}", "lower bound must be a signless integer"),
        ('%a = "arith.addf"(%x) : (f32) -> f32', "requires 2 operands, but found 1"),
        ('%a = "arith.addf"(%x, %n) : (f32, i32) -> f32', "requires the same type"),
        ('%a = "arith.cmpi"(%n, %n) {predicate = 10} : (i32, i32) -> i1', "no predicate numbered 10"),
        ('%a = "arith.constant"() : () -> f32', "requires attribute 'value'"),
        ('%a = "arith.constant"() <{value = 1 : i32}> : () -> i64', "must be 'i32', but got 'i64'"),
        ("%a = arith.extsi %n : i32 to i16", "cast incompatible"),
        ("%a = memref.load %m[%i] : memref<4x?xf32>", "incorrect number of indices"),
        ("%a = memref.alloc() : memref<?xf32>", "requires 1 dynamic size"),
        ("%a = memref.get_global @f : memref<2xf32>", "does not reference a valid global"),
        ("%a = vector.extract %v[4] : f32 from vector<4xf32>", "position 4 is outside"),
        ("%a = vector.shuffle %v, %v [8] : vector<4xf32>, vector<4xf32>", "among 8 lanes"),
        ("%a = vector.reduction <xor>, %v : vector<4xf32> into f32", "unsupported reduction"),
        ("call @g() : () -> ()", "'g' does not reference a valid function"),
        ("call @f(%x) : (f32) -> ()", "but got (f32)"),
        ('"tk.nothing"() : () -> ()', "no operation named 'tk.nothing'"),
    ],
)
def test_each_fault_is_blamed_once_on_its_line(body, words):
    error = parse_error(in_function(body))
    (found,) = error.diagnostics
    assert words in found.message
    assert (error.outcome, found.location.line, found.stage) == (Outcome.INVALID, 2, "verify")


@pytest.mark.parametrize("name", ["operand_segment_sizes", "operandSegmentSizes"])
@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ("dense<[1, 0]> : tensor<2xi32>", "requires 1D vector of i32"),
        ("dense<[[1], [0]]> : vector<2x1xi32>", "requires 1D vector of i32"),
        ("array<i64: 1, 0>", "requires 1D vector of i32"),
        ("[1, 0]", "requires 1D vector of i32"),
        ("array<i32: 2, -1>", "cannot have negative elements"),
        ("array<i32: 1>", "must have 2 elements, but got 1"),
        ("dense<1> : vector<2xi32>", "operand count (1) does not match with the total size (2)"),
    ],
)
def test_segment_sizes_are_checked_before_the_operation_relies_on_them(name, sizes, words):
    error = parse_error(in_function(f'%a = "memref.alloc"(%i) {{{name} = {sizes}}} : (index) -> memref<?xf32>'))
    (found,) = error.diagnostics
    assert found.code == "segment-sizes"
    assert words in found.message
    assert name in found.message


def test_a_last_operation_in_error_is_not_also_blamed_for_the_terminator():
    error = parse_error('func @f() {\n%r:4 = "test.attr_sized_results"() : () -> (i1, i1, i1, i1)\n}')
    assert lines_and_codes(error) == [(2, "segment-sizes")]
    assert lines_and_codes(parse_error("func @f() {\n%r = arith.constant true\n}")) == [(2, "terminator")]


def test_a_broken_function_does_not_break_its_callers():
    error = parse_error(
        'func.func @f() {\ncall @g() : () -> ()\nreturn }\n"func.func"() ({}) {sym_name = "g"} : () -> ()'
    )
    assert lines_and_codes(error) == [(4, "missing-attribute")]


def test_a_symbol_is_defined_once():
    (found,) = parse_error("func.func private @f()\nfunc.func private @f()").diagnostics
    assert (found.code, found.location.line, found.notes[0].location.line) == ("redefinition", 2, 1)


def test_dominance_follows_the_branches_between_blocks():
    def diamond(used):
        return f"""func.func @f() {{
          "demo.branch"()[^left, ^right] : () -> ()
        ^join:
          "demo.use"({used}) : (i1) -> ()
          return
        ^left:
          %left = arith.constant true
          "demo.branch"()[^meet] : () -> ()
        ^right:
          "demo.branch"()[^meet] : () -> ()
        ^meet:
          %met = arith.constant true
          "demo.branch"()[^join, ^left] : () -> ()
        }}"""

    assert len(parse(diamond("%met"), allow_unregistered=True).body.operations[0].blocks()) == 5
    assert lines_and_codes(parse_error(diamond("%left"), allow_unregistered=True)) == [(4, "dominance")]


def test_a_value_that_a_pass_dropped_is_found():
    here = Location("model.onnx", node="n", op="Neg")
    dropped = Operation("onnx.Neg", (), [F32], here)
    function = make_function("main", Block((), [Operation("func.return", dropped.results, (), here)]), here)
    findings = Findings()
    verify(make_module([function], here, {}), findings)
    assert [(found.code, found.location.node) for found in findings.diagnostics] == [("dominance", "n")]
