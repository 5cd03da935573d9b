import numpy as np
import pytest
from tests.support.compiling import REFERENCE, assert_outputs
from tests.support.guards import run_guarded
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model


def padded(pads, fill=0, groups=1, channels=8):
    text = f"""(float[N, {channels}, H, W] x) => (y) {{
        p = Pad(x, pads, fill) y = Conv<group={groups}, pads=[1, 0, 0, 2], strides=[2, 1]>(p, w) }}"""
    constants = {"pads": np.array(pads), "fill": np.float32(fill), "w": random_array(8, 8 // groups, 3, 3)}
    return text_model(text, constants=constants)


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0, 0, 0, 1, 1], [0, 0, 5, 9, 0, 0, 4, 0]])
def test_a_convolution_takes_the_zeros_around_its_image(pads, groups):
    compiled = compile_for(None, model := padded(pads, groups=groups), "--print-ir-after=padding")
    assert compiled.count('"tk.pad"', after="padding") == 0
    for x in (random_array(2, 8, 1, 1), random_array(1, 8, 9, 30)):
        assert_outputs(run_guarded(compiled.model, [x]), REFERENCE.run(model, [x]), atol=1e-5)


@pytest.mark.parametrize(
    ("pads", "fill", "channels"),
    [([0, 0, 1, 1, 0, 0, 1, 1], 2, 8), ([0, 1, 1, 0, 0, 1, 0, 0], 0, 6), ([1, 0, 0, 1, 0, 0, 0, 0], 0, 8)],
    ids=["another number", "channels", "images"],
)
def test_other_padding_stays(pads, fill, channels):
    model, x = padded(pads, fill, channels=channels), random_array(1, channels, 6, 7)
    assert_outputs(compile_for(None, model).run(x), REFERENCE.run(model, [x]), atol=1e-5)


def test_what_was_cropped_is_not_read_as_padding():
    x, whole = random_array(1, 8, 9, 9), compile_for(None, padded([0, 0, 1, 0, 0, 0, 0, 0]))
    cropping = compile_for(None, padded([0, 0, 1, -1, 0, 0, 0, -2]))
    assert_outputs(cropping.run(x), whole.run(x[..., 1:-2]), atol=1e-5)


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("is_given", [False, True], ids=["stored", "given"])
@pytest.mark.parametrize(
    "nodes", ["p = Pad(x, pads) y = Conv<group={}>(p, w)", "y = Conv<group={}, pads=[1, 1, 1, 1]>(x, w)"]
)
def test_an_infinite_weight_makes_nan_of_the_zeros(groups, is_given, nodes):
    x, weights = random_array(1, 8, 5, 5), random_array(8, 8 // groups, 3, 3)
    weights[2, 0, 0, 0] = np.inf
    inputs = "float[1, 8, 5, 5] x" + f", float[8, {8 // groups}, 3, 3] w" * is_given
    text = f"({inputs}) => (y) {{ {nodes.format(groups)} }}"
    model = text_model(text, constants={"pads": np.array([0, 0, 1, 1] * 2)} | ({} if is_given else {"w": weights}))
    (y,) = compile_for(None, model).run(x, *[weights] * is_given)
    assert np.isnan(y).sum() == np.isnan(y[0, 2, 0]).sum() + np.isnan(y[0, 2, 1:, 0]).sum() == 9
