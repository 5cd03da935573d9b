import pytest
from tests.support.calls import call, model_of
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.kernels import compile_for
from tests.support.models import random_array


@pytest.mark.parametrize(
    "entry",
    [
        call("Slice", random_array(3, 77), [0], [77], [1], [2]),
        call("Slice", random_array(3, 37), [-1], [-99], [1], [-1]),
        call("Resize", random_array(1, 2, 3, 32), None, [1.0, 1.0, 2.0, 2.0]),
        call("MaxPool", random_array(1, 2, 5, 45), kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
    ],
    ids=["stride", "reversal", "repeat", "pool"],
)
def test_a_fixed_pattern_of_nearby_elements_needs_no_gather(entry):
    model, inputs = model_of([entry], "static")
    compiled = compile_for(None, model)
    assert_outputs(compiled.run(*inputs), ONNX_RUNTIME.run(model, inputs))
    assert compiled.count("llvm.masked.gather", after="llvm") == 0
