"""Layers with a state of fixed size, and the gates around them."""

import numpy as np
import pytest
from onnx import TensorProto
from tests.support.compiling import ONNX_RUNTIME, build
from tests.support.contributed import check, contributed, floats, ints, sigmoid
from tests.support.models import random_array

from tensorkiln import RunError

OFFSETS = ints([0, 4, 5, 7])


@pytest.mark.parametrize(("queries", "keys", "decays"), [(4, 2, 2), (1, 1, 8)])
def test_linear_attention_matches(queries, keys, decays):
    q, k, v, past, decay, rate = floats(
        (2, 3, 4 * queries), (2, 3, 4 * keys), (2, 3, 10), (2, 2, 4, 5), (2, 3, decays), (2, 3, 2)
    )
    check("LinearAttention", q, k, v, past, -abs(decay), sigmoid(rate), q_num_heads=queries, kv_num_heads=2, outputs=2)


def test_a_window_of_states_ends_in_the_latest():
    tokens, past = floats(*[(2, 2, 4)] * 3), random_array(3, 2, 1, 4, 4)
    options = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear", "outputs": 2}
    runs = [
        ONNX_RUNTIME.run(*contributed("LinearAttention", *(x[:, :n] for x in tokens), past[2], **options))
        for n in (1, 2)
    ]
    expected = [runs[1][0], np.stack([0 * past[0], runs[0][1], runs[1][1]])]
    check("LinearAttention", *tokens, past, state_window=3, expected=expected, **options)
    x, weights, past = floats((2, 4, 2), (4, 1, 3), (3, 2, 4, 2))
    runs = [
        ONNX_RUNTIME.run(*contributed("CausalConvWithState", x[..., :n], weights, None, past[2], outputs=2))
        for n in (1, 2)
    ]
    expected = [runs[1][0], np.stack([0 * past[0], runs[0][1], runs[1][1]])]
    check("CausalConvWithState", x, weights, None, past, state_window=3, outputs=2, expected=expected)


def test_a_gated_delta_net_takes_ragged_sequences_and_captures_its_steps():
    q, k, v, decay, rate, past, gain, bias = floats(
        (7, 2, 4), (7, 2, 4), (7, 4, 3), (7, 4), (7, 4), (3, 4, 3, 4), (4,), (4,)
    )
    options = {"gate_activation": "softplus", "beta_activation": "sigmoid", "qk_l2_norm": 1, "outputs": 3}
    check(
        "GatedDeltaNet",
        q,
        k,
        v,
        OFFSETS,
        decay,
        rate,
        past,
        gain,
        bias,
        ints([1, 1, 1]),
        state_update_capacity=1,
        **options,
    )


def test_a_gated_delta_net_takes_one_packed_input():
    packed, decay, past, gain, bias = floats((2, 3, 28), (2, 3, 4, 4), (2, 4, 3, 4), (4,), (16,))
    options = {"gate_activation": "kda", "update_rule": "gated", "scale": 0.3, "outputs": 2}
    check("GatedDeltaNet", packed, None, None, None, decay, None, past, gain, bias, **options)


def test_small_keys_are_normalised_as_in_onnx_runtime():
    q, k, v, past = floats((4, 1, 4), (4, 1, 4), (4, 1, 3), (2, 1, 3, 4))
    check("GatedDeltaNet", q * 1e-6, k * 1e-3, v, None, None, None, past, update_rule="linear", qk_l2_norm=1, outputs=2)


def test_causal_convolutions_carry_their_history():
    check(
        "CausalConvWithState", *floats((2, 6, 5), (6, 1, 3), (6,), (2, 6, 4)), dilation=2, activation="silu", outputs=2
    )
    check("CausalConvWithState", *floats((2, 5, 2, 3), (6, 1, 3), None, (2, 2, 2, 3)), channels_last=1, outputs=2)
    x, weights, bias, past = floats((7, 6), (6, 1, 3), (6,), (3, 6, 2))
    check(
        "VarlenCausalConvWithState",
        x,
        weights,
        OFFSETS,
        bias,
        past,
        ints([3, 2, 0]),
        state_update_capacity=2,
        outputs=3,
    )


def test_offsets_that_do_not_rise_fail_the_run():
    x, weights, past = floats((7, 6), (6, 1, 3), (3, 6, 2))
    model, inputs = contributed("VarlenCausalConvWithState", x, weights, ints([0, 5, 4, 7]), None, past, outputs=2)
    with pytest.raises(RunError, match="must rise from 0 to 7"):
        build(model).run(inputs)


@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("LinearAttentionGate", [(2, 3, 4), (4,), (4,), (2, 3, 4)], {"outputs": 2}),
        ("GatedAdd", [(2, 3, 4), (2, 3, 4), (2, 3, 1)], {}),
        ("GatedRMSNorm", [(2, 3, 8), (4,), (2, 3, 8)], {}),
        ("ScaledSiLU", [(2, 5), ()], {}),
        ("EngramGate", [(2, 3, 2, 8), (2, 3, 2, 8), (2, 3, 8), (2, 8), (2, 8), (2, 8)], {"outputs": 2}),
        ("BranchwiseRMSNorm", [(2, 12), (4,)], {"num_branches": 3}),
        ("BranchwiseRMSNorm", [(2, 3, 4), (12,)], {}),
        ("HyperConnectionPreMix", [(2, 3, 4), (2, 3)], {"reduction_scale": 0.5}),
        ("HyperConnectionPreMix", [(2, 12), (2, 12)], {"num_branches": 3}),
        ("HyperConnectionPostMix", [(2, 12), (2, 4), (2, 3, 1), (2, 3, 3)], {"num_branches": 3}),
        (
            "MoEGroupRouter",
            [(2, 3, 12), (12,)],
            {"top_k": 3, "n_group": 4, "topk_group": 2, "output_types": [TensorProto.FLOAT]},
        ),
    ],
)
def test_gates_match(op, shapes, options):
    check(op, *floats(*shapes), **options)


def test_a_swiglu_is_clamped():
    both = random_array(3, 8)
    gate, up = np.minimum(both[:, :4], 1), both[:, 4:].clip(-1, 1)
    options = {"limit": 1.0, "activation_alpha": 2.0, "activation_beta": 1.0}
    check("SwiGLU", both, expected=[gate * sigmoid(2 * gate) * (up + 1)], **options)
