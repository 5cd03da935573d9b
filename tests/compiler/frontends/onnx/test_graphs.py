import numpy as np
import onnx.parser
import pytest
from onnx import ModelProto, helper
from tests.support.models import graph_model, text_model
from tests.support.reading import constants_of, names_of, only_error, read, refusal

from tensorkiln.diagnostics import Outcome
from tensorkiln.frontends.onnx.limits import MAX_NESTING
from tensorkiln.ir.types import F32, DeclaredTensorType, NoneType

X = {"x": np.zeros(2, np.float32)}
LOCAL = '<domain: "local", opset_import: ["": 23, "local": 1]>'


def test_unsorted_nodes_are_put_in_order_however_long_the_chain():
    nodes = [helper.make_node("Neg", [f"v{n - 1}" if n else "x"], [f"v{n}"]) for n in range(3000)]
    body = read(graph_model(nodes[::-1], X, ["v2999"])).body
    assert [operation.result.name for operation in body.operations[:-1]] == [f"v{n}" for n in range(3000)]


def test_a_node_comes_after_what_its_subgraph_reads():
    body = read(
        text_model("""(bool c, float[2] x) => (y) {
            y = If(c) <else_branch = e() => (b) { b = Neg(x) }, then_branch = t() => (late) {}>
            late = Abs(x)
        }""")
    ).body
    late, branch, _ = body.operations
    assert branch.attributes["tk.regions"] == ("then_branch", "else_branch")
    assert branch.body.terminator.operands == [late.result]


def test_a_subgraph_may_shadow_an_outer_name():
    body = read(
        text_model("""(int64 n, float[2] x) => (y) {
            y = Loop(n, , x) <body = b(int64 i, bool c, float[2] x) => (c, z) { z = Neg(x) }>
        }""")
    ).body
    loop = body.operations[-2]
    assert loop.body.operations[0].operands == [loop.body.arguments[2]]
    assert isinstance(loop.operands[1].type, NoneType)


def test_a_cycle_names_its_nodes_once():
    found = only_error(text_model("(float[2] x) => (y) { a = Add(x, b) b = Neg(a) y = Abs(b) }"))
    assert (found.code, found.location.node) == ("cycle", "a")
    assert "'a' <- 'b' <- 'a'" in found.message


def test_all_independent_errors_come_at_once_and_none_cascades():
    model = text_model("(float[2] input) => (y, z) { a = Neg(inputs) b = Add(a, inputs) y = Abs(b) y = Neg(b) }")
    undefined, duplicate, output = refusal(model).diagnostics
    assert (undefined.code, undefined.location.node, undefined.help) == (
        "undefined-value",
        "a",
        "did you mean 'input'?",
    )
    assert duplicate.code == "duplicate-name"
    assert "output 'z'" in output.message


def test_an_initializer_listed_as_an_input_is_a_constant():
    model = text_model("(float[2] w, float[2] x) => (y) { y = Add(x, w) }", constants={"w": np.ones(2, np.float32)})
    function = read(model)
    assert [argument.name for argument in function.body.arguments] == ["x"]
    assert constants_of(function)["w"].tolist() == [1, 1]


def test_any_bytes_may_be_a_name():
    odd = 'a b/"c"\n%0:\u00e9'
    model = graph_model([helper.make_node("Neg", ["x"], ["QQ"]), helper.make_node("Abs", ["QQ"], [odd])], X, [odd])
    function = read(ModelProto.FromString(model.SerializeToString().replace(b"QQ", b"\xff\xfe")))
    assert function.body.operations[0].location.node == "\\xff\\xfe"
    assert function.attributes["tk.output_names"] == (odd,)


def test_exporters_spellings_of_an_unknown_size_are_not_names():
    model = text_model("(float[N, 3] x) => (y) { y = Neg(x) }")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, ["N", "?", -1, "None", 0]))
    assert read(model).body.arguments[0].type == DeclaredTensorType(F32, ("N", None, None, None, 0))


@pytest.mark.parametrize("op_type", ["", "Yield", "None", "com.microsoft.Gelu"])
def test_no_node_passes_for_another_operation(op_type):
    assert only_error(graph_model([helper.make_node(op_type, ["x"], ["y"])], X, ["y"])).code == "unknown-operator"


def test_a_domain_that_is_not_imported_is_reported_once():
    found = only_error(text_model("(float[2] x) => (y) { a = my.Op(x) y = my.Op(a) }"))
    assert (found.code, found.location.op) == ("missing-opset", "Op")


def test_only_a_domain_in_use_can_be_too_new():
    assert refusal(text_model("(float[2] x) => (y) { y = Neg(x) }", 999)).outcome is Outcome.UNSUPPORTED
    assert names_of(read(text_model("(float[2] x) => (y) { y = Neg(x) }", domains={"ai.onnx.ml": 99})).body)[0] == "Neg"


def test_functions_are_inlined_with_their_attributes_and_defaults():
    model = text_model(
        f"""(float[2] x) => (float[2] y, z) {{ [first] y = local.Outer <slope = 0.5> (x) z = local.Leaky(x) }}
        {LOCAL} Outer <slope> (a) => (b) {{ b = local.Leaky <alpha: float = @slope> (a) }}
        {LOCAL} Leaky <alpha: float = 0.25> (a, unused) => (b) {{ [inner] b = LeakyRelu <alpha: float = @alpha> (a) }}
        """,
        domains={"local": 1},
    )
    given, default = (operation for operation in read(model).body.operations if operation.name == "onnx.LeakyRelu")
    assert (given.attributes, default.attributes) == ({"alpha": 0.5}, {"alpha": 0.25})
    assert given.location.node == "first/b/inner"
    assert (given.result.name, given.result.type) == ("y", DeclaredTensorType(F32, (2,)))


def test_a_graph_passed_to_a_function_reads_the_callers_values():
    model = text_model(
        f"""(bool c, float[2] x) => (y) {{ a = Neg(x) y = local.Pick <side = g() => (r) {{ r = Abs(a) }}> (c) }}
        {LOCAL} Pick <side> (a) => (b) {{ b = If(a) <then_branch: graph = @side, else_branch: graph = @side> }}""",
        domains={"local": 1},
    )
    negation, branch, _ = read(model).body.operations
    assert branch.body.operations[0].operands == [negation.result]


def test_recursion_is_refused():
    model = text_model(f"(float[2] x) => (y) {{ y = local.F(x) }} {LOCAL} F(a) => (b) {{ b = local.F(a) }}")
    assert "F -> F" in only_error(model).message


def _tower(height, calls):
    level = "F{0}(a) => (b) {{ t = local.F{1}(a) b = " + ("local.F{1}(t)" if calls == 2 else "Neg(t)") + " }}"
    functions = [level.format(n, n + 1) for n in range(height)] + [f"F{height}(a) => (b) {{ b = Neg(a) }}"]
    model = text_model("(float[2] x) => (y) { y = local.F0(x) }", domains={"local": 1})
    model.functions.extend(onnx.parser.parse_function(f"{LOCAL} {function}") for function in functions)
    return model


@pytest.mark.parametrize(("model", "code"), [(_tower(28, 2), "node-limit"), (_tower(MAX_NESTING, 1), "nesting-limit")])
def test_functions_that_expand_past_a_limit_are_refused_unexpanded(model, code):
    error = refusal(model)
    assert (error.outcome, error.diagnostics[0].code) == (Outcome.LIMIT, code)


def test_calls_up_to_the_limit_are_inlined():
    assert names_of(read(_tower(MAX_NESTING - 1, 1)).body).count("Neg") == MAX_NESTING


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 200])
def test_graphs_nested_too_deep_are_refused(tmp_path, depth):
    model = graph_model([], X, ["x"])
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    graph.name = "innermost"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert only_error(tmp_path / "m.onnx").code == "nesting-limit"
