import numpy as np
import onnx
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.models import random_array, text_model
from tests.support.reading import constants_of, read

from tensorkiln.flags import Flags
from tensorkiln.frontends.onnx import expand_function, function_opsets, schema_function
from tensorkiln.frontends.onnx.export import export_model
from tensorkiln.ir.types import NoneType
from tensorkiln.triage.validation.subjects import Subject


def call_and_function(text, opset):
    call = read(text_model(text, opset)).body.operations[-2]
    return call, schema_function(call, [operand.type for operand in call.operands], {"": opset})


def test_a_body_gets_the_calls_attributes_and_the_schemas_defaults():
    call, function = call_and_function("(float[2] x) => (y) { y = HardSigmoid <alpha = 0.75> (x) }", 7)
    body = expand_function(function, call)
    assert {0.75, 0.5} <= {float(value) for value in constants_of(body).values()}
    assert function_opsets(function)[""] > 7
    assert {operation.location for operation in body.walk()} == {call.location}


def test_a_body_that_depends_on_types_yields_one_value_for_each_result():
    text = '(float[2, 3] x, float[3] s) => (y, inverse) { y, "", inverse = LayerNormalization(x, s) }'
    call, function = call_and_function(text, 17)
    body = expand_function(function, call)
    assert len(body.arguments) == 2
    assert [isinstance(value.type, NoneType) for value in body.terminator.operands] == [False, True, False]


def test_an_operator_may_have_no_body():
    assert call_and_function("(float[2] x) => (y) { y = Abs(x) }", 13)[1] is None


def test_an_exported_model_is_valid_and_computes_the_same():
    model = text_model(
        """(bool c, float[N] x) => (float[N] y, float[N] y, float[N] x, float[2] w) {
            t = Clip(x, "", top)
            y = If(c) <then_branch = a() => (float[N] u) { u = Neg(t) },
                       else_branch = b() => (float[N] v) { v = Abs(x) }>
        }""",
        constants={"w": random_array(2), "top": np.float32(0)},
    )
    exported = export_model(Subject.read(model, Flags()).module)
    onnx.checker.check_model(exported)
    x = random_array(5)
    expected = [-np.minimum(x, 0), -np.minimum(x, 0), x, random_array(2)]
    assert_outputs(ONNX_RUNTIME.run(exported, [np.array(True), x]), expected)
