"""What ONNX Runtime's tools write for encoders on a GPU, held to NumPy, and block-sparse attention."""

import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME
from tests.support.contributed import attend, check, contributed, floats, ints, sigmoid, softmax
from tests.support.models import random_array

COUNTS, OFFSETS = ints([1, 2, 4]), ints([0, 1, 3, 7])
ORDER = ints([[0, 4, 5, 8], [9, 10, 11, 1], [2, 3, 6, 7]])
IS_TOKEN = np.arange(4) < COUNTS[:, None]
HIDDEN = np.where(IS_TOKEN, 0, -np.inf)[:, None, None]


def test_padding_is_removed_and_restored():
    x = random_array(3, 4, 5)
    check("RemovePadding", x, COUNTS, outputs=4, expected=[x[IS_TOKEN], ORDER, OFFSETS, ints([4])])
    check("RestorePadding", x[IS_TOKEN], ORDER, expected=[x * IS_TOKEN[..., None]])


def test_packed_sequences_attend_each_to_itself():
    x, weights, bias, score_bias = floats((3, 4, 6), (6, 24), (24,), (1, 2, 4, 4))
    expected = [attend(*np.split(x @ weights + bias, 3, 2), 2, HIDDEN + score_bias)[IS_TOKEN]]
    rest, options = (bias, ORDER, OFFSETS, score_bias), {"num_heads": 2, "expected": expected}
    check("PackedAttention", x[IS_TOKEN], weights, *rest, **options)
    projected = (x @ weights)[IS_TOKEN]
    check("PackedMultiHeadAttention", *np.split(projected, 3, 1), *rest, **options)
    check("PackedMultiHeadAttention", projected.reshape(7, 3, 2, 4).swapaxes(1, 2), None, None, *rest, **options)


@pytest.mark.parametrize("is_bidirectional", [0, 1])
def test_distances_fall_into_t5_s_buckets(is_bidirectional):
    table, ahead = random_array(32, 3), np.arange(140) - np.arange(140)[:, None]
    buckets = 16 if is_bidirectional else 32
    distance, exact = abs(ahead) if is_bidirectional else np.maximum(-ahead, 0), buckets // 2
    far = exact + (np.log2(np.maximum(distance, 1) / exact) / np.log2(128 / exact) * exact).astype(int)
    bucket = np.where(distance < exact, distance, np.minimum(far, buckets - 1)) + (ahead > 0) * 16 * is_bidirectional
    options = {"max_distance": 128, "is_bidirectional": is_bidirectional, "expected": [table.T[None, :, bucket]]}
    check("RelativePositionBias", table.T.reshape(32, 3), np.int64(140), np.int64(140), **options)


def test_queries_gate_their_position_bias():
    operands = query, query_bias, distances, weights, bias, gain = floats(
        (2, 3, 8), (8,), (1, 2, 3, 3), (4, 6), (6,), (1, 2, 1, 1)
    )
    sums = (query + query_bias).reshape(2, 3, 2, 4).swapaxes(1, 2) @ weights + bias
    update, reset = np.split(sigmoid(sums.reshape(2, 2, 3, 2, 3).sum(4)), 2, 3)
    check("GatedRelativePositionBias", *operands, num_heads=2, expected=[(update * (reset * gain - 1) + 2) * distances])


def test_a_longformer_sees_a_window_and_the_global_tokens():
    x, weights, bias, global_weights, global_bias = floats((2, 8, 4), (4, 12), (12,), (4, 12), (12,))
    mask, flags = np.zeros((2, 8), np.float32), np.zeros((2, 8), np.int32)
    mask[1, 6:], flags[:, 0] = -10000, 1
    is_seen = (abs(np.arange(8) - np.arange(8)[:, None]) <= 2) | (np.arange(8) == 0)
    y = attend(*np.split(x @ weights + bias, 3, 2), 2, np.where(is_seen, mask[:, None, None], -np.inf))
    y[:, 0] = attend(*np.split(x @ global_weights + global_bias, 3, 2), 2, mask[:, None, None])[:, 0]
    y[1, 6:] = 0
    operands = x, weights, bias, mask, global_weights, global_bias, flags
    check("LongformerAttention", *operands, num_heads=2, window=2, expected=[y])


@pytest.mark.parametrize(("length", "total"), [(50, 50), (1, 60)])
def test_blocks_of_keys_are_hidden_by_each_head_s_layout(length, total):
    layouts = np.array(
        [
            [[1, 0, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0], [0, 1, 1, 1]],
            [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 0, 1, 1]],
        ]
    )
    compressed = (
        ints([[0, 1, 3, 5, 8], [0, 1, 3, 6, 9]]),
        ints([[0, 0, 1, 1, 2, 1, 2, 3, -1], [0, 0, 1, 0, 1, 2, 0, 2, 3]]),
    )
    given = floats((1, length, 64), (1, length, 32), (1, length, 32), (1, 2, 64, 16), (1, 2, 64, 16))
    is_seen = np.tile(layouts, (2, 1, 1)).repeat(16, 1).repeat(16, 2)[None, :, total - length : total, :total]
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    dense = *given, ints([total - 1]), ints(total), None, None, None, np.where(is_seen, 0, -1e30).astype(np.float32)
    expected = ONNX_RUNTIME.run(*contributed("GroupQueryAttention", *dense, **options))
    for present, past in zip(expected[1:], given[3:], strict=True):
        present[:, :, total:] = past[:, :, total:]
    check(
        "SparseAttention",
        *given,
        *compressed,
        ints(total),
        ints([total]),
        sparse_block_size=16,
        expected=expected,
        **options,
    )


def test_biases_are_fused():
    x, weights, bias = floats((2, 3, 4), (4, 4), (4,))
    check("GemmFastGelu", x, weights, bias, expected=ONNX_RUNTIME.run(*contributed("FastGelu", x @ weights, bias)))
    check("BiasDropout", x, bias, x, expected=[2 * x + bias])
    check("BiasSoftmax", x, x[:, :1], axis=2, is_inner_broadcast=1, expected=[softmax(x + x[:, :1])])
    check("BiasSoftmax", x, x[1], axis=2, is_inner_broadcast=0, expected=[softmax(x + x[1])])
