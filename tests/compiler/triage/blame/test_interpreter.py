import numpy as np
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.models import random_array, text_model

from tensorkiln.diagnostics import Findings
from tensorkiln.driver.pass_choice import passes_left
from tensorkiln.flags import Flags
from tensorkiln.rewriting.context import TargetContext
from tensorkiln.targets.target import resolve_target
from tensorkiln.triage.blame.interpreter import interpret
from tensorkiln.triage.validation.subjects import Subject

MODEL = text_model(
    """(float[N, 4, 5, 5] x, int64 trips, bool flip, int64[2] sizes) => (pooled, picked, grown, shaped) {
        mixed = Conv <pads = [1, 1, 1, 1]> (x, filters)
        pooled = MaxPool <kernel_shape = [2, 2]> (mixed)
        shaped = Reshape(pooled, sizes)
        picked = If(flip) <then_branch = t() => (a) { a = Transpose(shaped) },
                           else_branch = e() => (b) { b = Neg(shaped) }>
        grown = Loop(trips, "", shaped) <body = l(int64 i, bool go, float[?, ?] rows) => (bool again, more) {
            again = Identity(go)
            more = Concat <axis = 0> (rows, shaped)
        }>
    }""",
    constants={"filters": random_array(3, 4, 3, 3)},
)


def test_a_right_module_is_right_after_every_pass_over_tensors():
    inputs = [random_array(2, 4, 5, 5), np.array(2), np.array(True), np.int64([-1, 8])]
    expected, flags = ONNX_RUNTIME.run(MODEL, inputs), Flags()
    module, context = Subject.read(MODEL, flags).module, TargetContext(flags, Findings(), resolve_target())
    for step in passes_left(module, flags)[1:-1]:
        module = step.run(module, context)
        assert_outputs(interpret(module, inputs), expected, names=[step.name] * 4, of_largest=1e-5)
