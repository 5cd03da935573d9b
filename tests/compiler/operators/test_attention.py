import numpy as np
import pytest
from tests.support.compiling import REFERENCE, assert_matches_oracle, build, rejection_of
from tests.support.models import node_model, random_array

from tensorkiln import RunError


def cached_step(batch, queries, past):
    new = [random_array(batch, queries, width, seed=seed) for seed, width in enumerate((6 * 20, 2 * 20, 2 * 17))]
    mask = random_array(batch, 1, queries, past + queries, dtype=bool)
    return [*new, mask, random_array(batch, 2, past, 20), random_array(batch, 2, past, 17)]


@pytest.mark.parametrize("attributes", [{"is_causal": 1}, {"left_window_size": 3, "softcap": 2.0}])
def test_one_library_serves_a_prompt_and_the_steps_after_it(attributes):
    heads = {"q_num_heads": 6, "kv_num_heads": 2, "qk_matmul_output_mode": 3}
    model, _ = node_model("Attention", *cached_step(2, 5, 3), outputs=4, opset=25, dynamic=True, **heads, **attributes)
    steps = cached_step(2, 19, 0), cached_step(1, 1, 33), cached_step(3, 2, 1)
    assert_matches_oracle(model, *steps, oracle=REFERENCE)


def test_head_counts_and_sizes_may_be_known_only_at_run_time():
    def operands(heads, groups, size):
        return [random_array(2, heads, 3, size), random_array(2, groups, 7, size), random_array(2, groups, 7, 5)]

    model, inputs = node_model("Attention", *operands(4, 2, 8), dynamic=True)
    assert_matches_oracle(model, inputs, operands(3, 3, 21), oracle=REFERENCE)
    with pytest.raises(RunError, match="4 query heads cannot share 3"):
        build(model).run(operands(4, 3, 8))


def test_doubles_keep_their_precision():
    operands = [random_array(1, 2, 5, 8, dtype=np.float64, seed=seed) for seed in range(3)]
    assert_matches_oracle(*node_model("Attention", *operands, is_causal=1), oracle=REFERENCE, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotation_checks_its_positions(interleaved):
    x, tables, positions = (
        random_array(2, 3, 80),
        [random_array(9, 18, seed=seed) for seed in (0, 1)],
        np.ones((2, 3), int),
    )
    options = {"num_heads": 2, "rotary_embedding_dim": 36, "interleaved": interleaved, "dynamic": True}
    model, inputs = node_model("RotaryEmbedding", x, *tables, positions.cumsum(1), **options)
    assert_matches_oracle(model, inputs, oracle=REFERENCE)
    with pytest.raises(RunError, match="position 9 is out of range"):
        build(model).run([x, *tables, 9 * positions])


def test_linear_attention_takes_any_length_and_keeps_every_state():
    def operands(length):
        packed = [random_array(2, length, width, seed=seed) / 3 for seed, width in enumerate((10, 10, 4 * 18))]
        return [*packed, random_array(2, 4, 5, 18), -abs(random_array(2, length, 20)), abs(random_array(2, length, 1))]

    heads = {"q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 4}
    model, inputs = node_model("LinearAttention", *operands(6), outputs=3, opset=29, dynamic=True, **heads)
    assert_matches_oracle(model, inputs, operands(0), oracle=REFERENCE)


def test_a_causal_convolution_keeps_old_samples_past_a_short_chunk():
    def operands(length):
        return [random_array(2, 3, length), random_array(3, 1, 4), random_array(3), random_array(2, 3, 6)]

    model, inputs = node_model("CausalConvWithState", *operands(40), outputs=2, opset=29, dynamic=True, dilation=2)
    assert_matches_oracle(model, inputs, operands(1), operands(0), oracle=REFERENCE)


@pytest.mark.parametrize(
    ("shapes", "attributes", "complaint"),
    [
        ([(1, 2, 8)] * 3, {}, "positive number of heads"),
        ([(1, 2, 8)] * 3, {"q_num_heads": 3, "kv_num_heads": 3}, "3 equal heads"),
        ([(2, 8)] * 3, {}, "must have rank 4"),
        ([(1, 2, 3, 8), (1, 2, 3, 7), (1, 2, 3, 8)], {}, "the key must have shape"),
        ([(1, 2, 3, 8), (1, 2, 3, 8), (1, 2, 4, 8)], {}, "the value must have shape"),
        ([(1, 2, 3, 8)] * 3 + [(3, 4)], {}, "longer than the 3 keys"),
        ([(1, 2, 3, 8)] * 3 + [(3, 6), (1, 2, 3, 8)], {}, "given together"),
    ],
)
def test_a_wrong_attention_is_explained(shapes, attributes, complaint):
    model, _ = node_model("Attention", *(random_array(*shape) for shape in shapes), opset=24, **attributes)
    assert complaint in str(rejection_of(model))
