import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.kernels import compile_for, on_every_vector_unit
from tests.support.models import random_array, text_model


def convolution(shape, width, pads):
    constants = {"w": random_array(width, shape[1], 3, 3), "b": random_array(width)}
    text = f"(float[{', '.join(map(str, shape))}] x) => (y) {{ c = Conv<pads={pads}>(x, w, b) y = Relu(c) }}"
    return text_model(text, constants=constants)


@on_every_vector_unit
def test_any_image_size_is_within_the_stated_error(unit):
    model = convolution(("N", 72, "H", "W"), 70, [1, 2, 0, 1])
    compiled = compile_for(unit, model)
    assert compiled.count('"tk.transform"') == 2
    for shape in [(1, 72, 2, 1), (2, 72, 13, 18), (1, 72, 17, 15)]:
        x = random_array(*shape)
        assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), rtol=0, of_largest=2e-5)


@pytest.mark.parametrize(("shape", "width", "transforms"), [((1, 256, 14, 14), 256, 2), ((1, 4, 32, 32), 16, 0)])
def test_it_is_used_only_where_it_pays(shape, width, transforms):
    model, x = convolution(shape, width, [1, 1, 1, 1]), random_array(*shape)
    compiled = compile_for("avx512", model)
    assert compiled.count('"tk.transform"') == transforms
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), rtol=0, of_largest=2e-5)
