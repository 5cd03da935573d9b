"""Mixtures of experts."""

import math
import re

import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_matches_oracle, rejection_of
from tests.support.contributed import check, contributed, floats, octets, sigmoid, softmax
from tests.support.models import random_array

from tensorkiln.driver.compilation import compile_model
from tensorkiln.driver.report import Observer
from tensorkiln.flags.parsing import parse_flags

SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = SWIGLU | {"swiglu_limit": 2.0, "activation_alpha": 1.7, "activation_beta": 1.0}
X, LOGITS = floats((2, 3, 32), (6, 4))


def given(operands, first=2):
    return [at for at, operand in enumerate(operands) if at >= first and operand is not None]


@pytest.mark.parametrize(
    "options", [{}, {"activation_type": "gelu", "normalize_routing_weights": 1}, {"activation_type": "silu"}, CLAMPED]
)
def test_experts_match(options):
    width = 48 if "swiglu_fusion" in options else 24
    check("MoE", X, LOGITS, *floats((4, width, 32), (4, width), (4, 32, 24), (4, 32)), k=2, constant=[2, 3], **options)


def test_of_equal_experts_the_later_wins_and_old_files_have_their_sizes_swapped():
    check("MoE", X, np.round(LOGITS), *floats((4, 32, 24), None, (4, 24, 32)), k=2, constant=[2, 4])


@pytest.mark.parametrize("form", ["third", "halves"])
def test_a_gate_may_be_a_matrix_of_its_own_or_half_of_one(form):
    gate, up, down = floats((4, 24, 32), (4, 24, 32), (4, 32, 24))
    rows, shares = X.reshape(6, 32), softmax(LOGITS)
    each = np.einsum(
        "eoi,eti->teo", down, (lambda g: g * sigmoid(g))(rows @ gate.swapaxes(1, 2)) * (rows @ up.swapaxes(1, 2))
    )
    expected = [np.einsum("te,teo->to", shares * (shares >= np.sort(shares)[:, -2:-1]), each).reshape(X.shape)]
    if form == "third":
        check("MoE", X, LOGITS, gate, None, down, None, up, k=2, activation_type="silu", expected=expected)
    else:
        both = np.concatenate([gate, up], 1)
        check("MoE", X, LOGITS, both, None, down, k=2, activation_type="swiglu", swiglu_fusion=2, expected=expected)


def quantised(bits, block, has_zeros, experts=4, hidden=32, inner=64):
    def layer(width, depth):
        counts = (width, depth // block) if block else (width,)
        zeros = octets(experts, *counts[:-1], -(-counts[-1] * bits // 8)) if has_zeros else None
        scales = random_array(experts, *counts) / 2**bits
        return octets(experts, width, depth * bits // 8), scales, random_array(experts, width), zeros

    up, down = layer(2 * inner, hidden), layer(hidden, inner)
    return [*up[:3], *down[:3], None, None, None, up[3], down[3]]


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"),
    [(4, 0, False), (4, 0, True), (4, 16, True), (8, 0, True), (2, 16, True), (4, 32, False)],
)
def test_quantised_experts_match(bits, block, has_zeros):
    operands, blocks = [X, LOGITS, *quantised(bits, block, has_zeros)], {"block_size": block} if block else {}
    check("QMoE", *operands, k=2, expert_weight_bits=bits, constant=given(operands), **blocks, **CLAMPED)


@pytest.mark.parametrize("normalises", [0, 1])
def test_shares_may_come_apart_from_the_choice(normalises):
    operands = X, LOGITS, *quantised(4, 0, False), None, abs(random_array(6, 4, seed=5))
    check("QMoE", *operands, k=3, normalize_routing_weights=normalises, **SWIGLU)


def test_three_bits_run_across_bytes():
    up, up_scales, _, down, down_scales, *_ = operands = quantised(3, 32, False)

    def widened(bank, scales):
        codes = np.unpackbits(bank, 2, bitorder="little").reshape(*bank.shape[:2], -1, 3) @ [1, 2, 4]
        return ((codes - 4) * scales.repeat(32, 2)).astype(np.float32)

    plain = widened(up, up_scales), operands[2], widened(down, down_scales), operands[5]
    expected = ONNX_RUNTIME.run(*contributed("MoE", X, LOGITS, *plain, k=2, normalize_routing_weights=1, **SWIGLU))
    check("QMoE", X, LOGITS, *operands, k=2, expert_weight_bits=3, block_size=32, expected=expected, **SWIGLU)


def test_float8_experts_have_a_scale_for_each_square():
    from ml_dtypes import float8_e4m3fn

    up, down = (x.astype(float8_e4m3fn) for x in floats((4, 24, 32), (4, 32, 24)))
    scales = random_array(4, 2, 2)
    spread = scales.repeat(16, 1).repeat(16, 2)
    plain = up.astype(np.float32) * spread[:, :24], None, down.astype(np.float32) * spread[:, :, :24]
    expected = ONNX_RUNTIME.run(*contributed("MoE", X, LOGITS, *plain, normalize_routing_weights=1))
    operands = X, LOGITS, up, scales, None, down, scales
    check("QMoE", *operands, quant_type="fp8", block_size=16, constant=given(operands), expected=expected)


def test_weights_that_are_packed_for_a_gpu_are_refused():
    model, _ = contributed("QMoE", X, LOGITS, *quantised(4, 0, False), weights_prepacked=1, **SWIGLU)
    assert "weights_prepacked" in str(rejection_of(model))


@pytest.mark.parametrize("kind", ["int4", "float16", "float32"])
def test_large_experts_are_packed_once_and_stay_narrow(kind, tmp_path):
    x, logits = floats((5, 256), (5, 8))
    if kind == "int4":
        op, operands = "QMoE", [x, logits, *quantised(4, 32, True, experts=8, hidden=256, inner=256)]
    else:
        weights = [w / 16 for w in floats((8, 512, 256), (8, 256, 256))]
        op, operands = (
            "MoE",
            [None if each is None else each.astype(kind) for each in (x, logits, weights[0], None, weights[1])],
        )
    blocks = {"block_size": 32} if kind == "int4" else {}
    model, inputs = contributed(op, *operands, k=2, constant=given(operands), **blocks, **SWIGLU)
    assert_matches_oracle(model, inputs, of_largest=2e-3 if kind == "float16" else 1e-5)
    dumps, observer = [], Observer()
    observer.dumped = dumps.append
    compile_model(model, tmp_path / "model.so", parse_flags(["--print-ir-after=fold"]).flags, observer)
    copied = re.findall(r'"tk.copy".*-> tensor<([\dx]+)x', dumps[0].text)
    assert all(math.prod(map(int, shape.split("x"))) < 256 * 256 for shape in copied)
    assert (tmp_path / "model.so").stat().st_size < 1.15 * model.ByteSize() + 100_000
