import numpy as np
import pytest
from tests.support.compiling import assert_outputs, build, rejection_of
from tests.support.models import random_array, text_model

from tensorkiln.diagnostics import Outcome


def test_old_broadcasts_line_up_at_their_axis_whatever_the_sizes():
    model = text_model(
        """(float[N, C, H, W] x, float[N, C] s) => (a, b, c, d) {
            gate = Sigmoid <consumed_inputs = [0]> (s)
            a = Mul <broadcast = 1, axis = 0> (x, gate)
            b = Greater <broadcast = 1, axis = 1> (x, bias)
            c = Add <broadcast = 1> (x, bias)
            d = PRelu(x, bias)
        }""",
        opset=1,
        constants={"bias": (bias := random_array(3))},
    )
    x, s = random_array(2, 3, 3, 3), random_array(2, 3)
    channels = bias.reshape(3, 1, 1)
    expected = [x / (1 + np.exp(-s[..., None, None])), x > channels, x + bias, np.where(x < 0, x * channels, x)]
    assert_outputs(build(model).run([x, s]), expected)


def test_attributes_of_opset_1_keep_their_meaning():
    model = text_model(
        """(float[1, 1, 2, 2] x) => (a, b, c, d, e, f) {
            a = Cast <to = "DOUBLE"> (x)
            b = Concat(x, x)
            c = Reshape <shape = [0, -1]> (x)
            d = Pad <paddings = [0, 0, 0, 1, 0, 0, 0, 0]> (x)
            e = Upsample <height_scale = 2.0, width_scale = 1.0> (x)
            f = GlobalLpPool <p = 1.0> (x)
        }""",
        opset=1,
    )
    x = random_array(1, 1, 2, 2)
    padded, norm = np.pad(x, [(0, 0)] * 3 + [(1, 0)]), abs(x).sum(keepdims=True)
    expected = [x.astype(np.float64), np.concatenate([x, x], 1), x.reshape(1, 4), padded, x.repeat(2, 2), norm]
    assert_outputs(build(model).run([x]), expected)


@pytest.mark.parametrize(
    ("node", "outcome"),
    [("Tile(x, x, x)", Outcome.UNSUPPORTED), ("Reshape(x)", Outcome.INVALID), ("Cast <to = 7.5> (x)", Outcome.INVALID)],
)
def test_an_old_node_that_cannot_be_upgraded_is_named(node, outcome):
    error = rejection_of(text_model(f"(float[2] x) => (y) {{ y = {node} }}", opset=1))
    assert (error.outcome, error.diagnostics[0].location.node) == (outcome, "y")
