"""Attention over caches of fixed size, with beams, in bytes, or as a sliding window."""

import numpy as np
import pytest
from onnx import TensorProto
from tests.support.compiling import ONNX_RUNTIME, assert_matches_oracle, assert_outputs, build
from tests.support.contributed import attend, check, contributed, floats, ints
from tests.support.models import random_array

from tensorkiln import RunError

WITH_SCORES = {"outputs": 4, "output_types": [TensorProto.FLOAT] * 4, "num_heads": 2}
NEW, BUFFERS = floats((4, 1, 8), (4, 1, 8), (4, 1, 8)), floats((4, 2, 6, 4), (4, 2, 6, 4))
BEAMS = ints(random_array(2, 2, 6) > 0)
GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (3, 5), (4, 2)])
def test_the_last_causal_query_sees_every_key(queries, keys):
    check("MultiHeadAttention", *floats((2, queries, 8), (2, keys, 8), (2, keys, 8)), unidirectional=1, **WITH_SCORES)


@pytest.mark.parametrize(("length", "beams"), [(1, None), (1, BEAMS), (2, BEAMS)])
def test_multi_head_attention_writes_into_a_shared_buffer(length, beams):
    new = floats(*[(4, length, 8)] * 3, (24,))
    check("MultiHeadAttention", *new, None, None, *BUFFERS, ints([3]), beams, unidirectional=1, **WITH_SCORES)


@pytest.mark.parametrize("beams", [(None, None), (ints([2]), BEAMS)])
def test_a_masked_decoder_step_follows_its_beams(beams):
    mask, (bias, score_bias) = ints(random_array(4, 4) > -0.5), floats((24,), (1, 2, 1, 4))
    operands = *NEW, mask, score_bias, *BUFFERS, ints([3]), *beams, bias
    check("DecoderMaskedMultiHeadAttention", *operands, past_present_share_buffer=1, output_qk=1, **WITH_SCORES)


def test_a_masked_decoder_step_attends_across_or_takes_one_packed_input():
    check("DecoderMaskedMultiHeadAttention", NEW[0], *BUFFERS, *[None] * 7, random_array(24), num_heads=2)
    rest, options = (None, None, *BUFFERS, ints([0])), {"past_present_share_buffer": 1, "num_heads": 2, "outputs": 3}
    apart = ONNX_RUNTIME.run(*contributed("DecoderMaskedMultiHeadAttention", *NEW, *rest, **options))
    check("DecoderMaskedMultiHeadAttention", np.concatenate(NEW, 2), None, None, *rest, expected=apart, **options)


@pytest.mark.parametrize(("filled", "beams", "message"), [(6, BEAMS, "has no room"), (3, BEAMS + 1, "the beam 2")])
def test_a_full_buffer_or_a_beam_that_is_not_there_fails_the_run(filled, beams, message):
    model, inputs = contributed("MultiHeadAttention", *NEW, *[None] * 3, *BUFFERS, ints([filled]), beams, num_heads=2)
    with pytest.raises(RunError, match=message):
        build(model).run(inputs)


def test_attention_rotates_and_masks_as_on_a_gpu():
    x, weights, bias, past = floats((2, 3, 8), (8, 48), (48,), (2, 2, 2, 7, 8))
    mask = ints(np.tril(np.ones((2, 1, 7, 7))))
    q, k, v = (x @ weights + bias).reshape(2, 3, 3, 2, 8).transpose(2, 0, 3, 1, 4)
    turns = np.exp(1j * np.arange(2, 5)[:, None] / 10000 ** (np.arange(2) / 2))
    for part in (q, k):
        turned = (part[..., :2] + 1j * part[..., 2:4]) * turns
        part[..., :2], part[..., 2:4] = turned.real, turned.imag
    present = past.copy()
    present[:, :, :, 2:5] = k, v
    merged = [part.swapaxes(1, 2).reshape(2, -1, 16) for part in (q, *present[:, :, :, :5])]
    y = attend(*merged, 2, (mask[:, :, 2:5, :5] - 1) * 1e4)
    options = {"do_rotary": 1, "rotary_embedding_dim": 4, "past_present_share_buffer": 1, "num_heads": 2}
    check("Attention", x, weights, bias, mask, past, None, ints([2]), expected=[y, present], outputs=2, **options)


def step(length, caches, counts, *extras):
    new = floats(*((len(counts), length, width) for width in (64, 32, 32)))
    return [*new, *caches, ints(counts) - 1, ints(max(counts)), *floats((40, 8), (40, 8)), *extras]


def caches(batch, room):
    return floats((batch, 2, room, 16), (batch, 2, room, 16))


def test_a_first_prompt_counts_on_from_its_first_position():
    steps = [
        step(3, caches(2, 0), [3, 3], np.array([[5, 9, 2], [7, 1, 3]])),
        step(1, caches(2, 0), [1, 1], np.array([[5], [7]])),
        step(3, caches(1, 2), [5], np.array([[5, 9, 2]])),
        step(1, caches(2, 2), [3, 3], np.array([[5], [7]])),
    ]
    assert_matches_oracle(contributed("GroupQueryAttention", *steps[0], dynamic=True, do_rotary=1, **GROUPS)[0], *steps)
    chunk = step(3, caches(2, 3), [3, 3], steps[0][-1], *[None] * 6, ints([3, 3]))
    check("GroupQueryAttention", *chunk, do_rotary=1, **GROUPS)


@pytest.mark.parametrize(("bits", "scales"), [(8, (1,)), (8, (1, 2, 1, 16)), (4, (1,)), (4, (1, 2, 1, 16))])
@pytest.mark.parametrize(("length", "counts"), [(1, [4, 6]), (3, [3, 3])])
def test_a_cache_may_be_quantised(bits, scales, length, counts):
    held = [random_array(2, 2, 6, 2 * bits, dtype=np.int8 if bits == 8 else np.uint8, seed=seed) for seed in (0, 1)]
    steps = [(abs(x) + 2) / 2**bits for x in floats(scales, scales)]
    kinds = dict.fromkeys(("k_quant_type", "v_quant_type"), "PER_TENSOR" if scales == (1,) else "PER_CHANNEL")
    operands = step(length, held, counts, None, None, None, *steps)
    check("GroupQueryAttention", *operands, kv_cache_bit_width=bits, of_largest=1e-4, **kinds, **GROUPS)


@pytest.mark.parametrize("room", [3, 5])
def test_a_sliding_cache_keeps_its_window(room):
    options = {"sliding_window_cache": 1, "local_window_size": 3, "do_rotary": 1, **GROUPS}
    ours = theirs = caches(1, room)
    compiled, total = None, 0
    for length in (2, 1, 1, 1, 1, 7, 1, 2):
        total += length
        bias = random_array(1, 4, length, total)
        model, inputs = contributed(
            "GroupQueryAttention", *step(length, ours, [total], None, bias), dynamic=True, **options
        )
        compiled = compiled or build(model)
        (y, *ours), (wanted, *theirs) = (
            compiled.run(inputs),
            ONNX_RUNTIME.run(model, [*inputs[:3], *theirs, *inputs[5:]]),
        )
        held = total - (room - 2) * -(-max(total - room, 0) // (room - 2))
        assert_outputs([y, *(x[:, :, :held] for x in ours)], [wanted, *(x[:, :, :held] for x in theirs)])


@pytest.mark.parametrize("options", [{}, {"mrope_layout": 1, "interleaved": 1, "scale": 0.5}])
def test_rotation_takes_positions_in_time_and_space(options):
    x, cos, sin = floats((2, 3, 40), (9, 8), (9, 8))
    positions = abs(random_array(3, 2, 3, dtype=np.int64)) % 9
    sizes = {"mrope_section": [4, 2, 2], "num_heads": 2, "rotary_embedding_dim": 16}
    check("MRotaryEmbedding", x, positions, cos, sin, **sizes, **options)


def test_gemma_s_rotation_takes_angles():
    angles, *halves = floats((2, 3, 8), *[(2, 2, 3, 8)] * 4)
    cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
    expected = [halves[0] * cos + halves[1] * sin, halves[2] * cos + halves[3] * sin]
    check("GemmaRotaryEmbedding", angles, *halves, outputs=2, expected=expected)
