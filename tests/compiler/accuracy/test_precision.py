import numpy as np
import pytest
from tests.support.models import random_array, text_model

from tensorkiln.accuracy.precision import output_precisions
from tensorkiln.flags import Flags
from tensorkiln.ir.types import F16, F32
from tensorkiln.triage.validation.subjects import Subject

CONSTANTS = {
    "w": random_array(32, 32),
    "half_w": random_array(32, 32, dtype=np.float16),
    "byte_w": random_array(32, 32, dtype=np.uint8),
    "packed": random_array(32, 1, 16, dtype=np.uint8),
    "scales": random_array(32),
    "s": np.float32(0.5),
    "z": np.uint8(100),
}
QDQ = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
N_BITS = "y = com.microsoft.MatMulNBits <K = 32, N = 32, block_size = 32, accuracy_level = {}> (x, packed, scales)"


def precisions(nodes, outputs="y", is_recorded=True):
    text = f"(float[2, 32] x, bool c) => ({outputs}) {{ {nodes} }}"
    model = text_model(text, constants=CONSTANTS, domains={"com.microsoft": 1})
    return output_precisions(Subject.read(model, Flags()).module, is_recorded=is_recorded)


@pytest.mark.parametrize(
    ("nodes", "is_rounded"),
    [
        (f"{QDQ} y = MatMul(d, w)", True),
        ("y = com.microsoft.DynamicQuantizeMatMul(x, byte_w, s, z)", True),
        ("q, t, u = DynamicQuantizeLinear(x) y = MatMulInteger(q, byte_w, u)", True),
        (f"y = If(c) <then_branch = a () => (d) {{ {QDQ} }}, else_branch = b () => (e) {{ e = Neg(x) }}>", True),
        (N_BITS.format(4), True),
        (N_BITS.format(0), False),
        ("v = DequantizeLinear(byte_w, s, z) y = MatMul(x, v)", False),
        ("q = QuantizeLinear(w, s, z) v = DequantizeLinear(q, s, z) y = MatMul(x, v)", False),
        (f"{QDQ} shape = Shape(d) y = Reshape(x, shape)", False),
        (f"{QDQ} best = ArgMax(d) y = Cast <to = 2> (best)", False),
    ],
)
def test_only_a_rounding_of_activations_makes_an_output_noisy(nodes, is_rounded):
    assert (precisions(nodes)[0].roundings > 0) == is_rounded


def test_each_output_has_a_precision_of_its_own():
    nodes = f"{QDQ} h = Cast <to = 10> (x) m = MatMul(h, half_w) y = Cast <to = 1> (m)"
    nodes += " v = Cast <to = 1> (half_w) p = MatMul(x, v)"
    found = [(each.floats, each.roundings, each.step, each.zero) for each in precisions(nodes, "q, d, y, p")]
    assert found == [(F32, 1, 1, 100), (F32, 1, 0.5, 0), (F16, 0, 0, 0), (F32, 0, 0, 0)]


def test_an_oracle_does_not_round_for_the_accuracy_level():
    assert precisions(N_BITS.format(4), is_recorded=False)[0].roundings == 0
