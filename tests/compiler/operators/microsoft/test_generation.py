"""Small language models, run to the end of their text by one operator."""

import numpy as np
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper
from tests.support.compiling import ONNX_RUNTIME, assert_matches_oracle, assert_outputs, build
from tests.support.contributed import contributed, ints, softmax
from tests.support.models import random_array

from tensorkiln import RunError

WORDS, END, PADDING = 16, 3, 0
SHAPES = {"words": (WORDS, 8), "places": (20, 8), "qkv": (8, 24), "qkv_bias": (24,), "head": (8, WORDS), "mix": (8, 8)}
SELF = "float[B, 2, P, 4] past_key_self_0, float[B, 2, P, 4] past_value_self_0"
CROSS = "float[B, 2, E, 4] {0}_key_cross_0, float[B, 2, E, 4] {0}_value_cross_0"
PRESENT = "float[B, 2, T, 4] present_key_self_0, float[B, 2, T, 4] present_value_self_0"
LOGITS = f"float[B, S, {WORDS}] logits"
ENCODE = """mixed = MatMul(encoder_hidden_states, mix)
    unused, present_key_cross_0, present_value_cross_0 = com.microsoft.MultiHeadAttention <num_heads = 2>
        (mixed, mixed, encoder_hidden_states)"""
TOKENS = {"eos_token_id": END, "pad_token_id": PADDING}


def graph(text):
    parsed = onnx.parser.parse_graph(f"body {text}")
    used = {name for node in parsed.node for name in node.input}
    parsed.initializer.extend(
        numpy_helper.from_array(random_array(*SHAPES[name]) * 0.6, name) for name in SHAPES if name in used
    )
    return parsed


GPT = graph(f"""(int32[B, S] input_ids, int32[B, S] position_ids, int32[B, T] attention_mask,
    float[2, B, 2, P, 4] past_0) => ({LOGITS}, float[2, B, 2, T, 4] present_0) {{
    word = Gather(words, input_ids)
    place = Gather(places, position_ids)
    x = Add(word, place)
    y, present_0 = com.microsoft.Attention <num_heads = 2, unidirectional = 1>
        (x, qkv, qkv_bias, attention_mask, past_0)
    logits = MatMul(y, head)
}}""")


def decode(ids, past, cross, mask):
    return f"""x = Gather(words, {ids})
    own, present_key_self_0, present_value_self_0 = com.microsoft.MultiHeadAttention
        <num_heads = 2, unidirectional = 1> (x, x, x {past})
    heard = com.microsoft.MultiHeadAttention <num_heads = 2>
        (own, {cross}_key_cross_0, {cross}_value_cross_0, "", {mask})
    y = Add(heard, own)
    logits = MatMul(y, head)"""


def decoder(inputs, mask, is_shared=False):
    trailing = ", int32[1] past_sequence_length, int32[1] beam_width, int32[N, W, M] cache_indirection" * is_shared
    past = ', "", "", "", past_key_self_0, past_value_self_0' + ", past_sequence_length, cache_indirection" * is_shared
    signature = f"(int32[B, 1] input_ids, {inputs} {SELF}, {CROSS.format('past')} {trailing}) => ({LOGITS}, {PRESENT})"
    return graph(f"{signature} {{ {decode('input_ids', past, 'past', mask)} }}")


def encoder(inputs, first, mask):
    outputs = f"{LOGITS}, float[B, E, 8] encoder_hidden_states, {PRESENT}, {CROSS.format('present')}"
    body = f"encoder_hidden_states = {first} {ENCODE} {decode('decoder_input_ids', '', 'present', mask)}"
    return graph(f"({inputs}, int32[B, S] decoder_input_ids) => ({outputs}) {{ {body} }}")


def prompts(batch, seed=0):
    ids = ints(random_array(batch, 4, dtype=np.int32, seed=seed) % 12 + 4)
    ids[0, 0] = PADDING
    return ids


def beams(x, width, count, *rest):
    return [x, ints([12]), ints([3]), ints([width]), ints([count]), np.float32([1.3]), np.float32([1.2]), *rest]


def check_search(op, cases, output_types, **options):
    model, _ = contributed(
        op, *cases[0], dynamic=True, outputs=len(output_types), output_types=output_types, **TOKENS, **options
    )
    assert_matches_oracle(model, *([x for x in case if x is not None] for case in cases))


FOUND = [TensorProto.INT32, TensorProto.FLOAT]


@pytest.mark.parametrize("options", [{"no_repeat_ngram_size": 2}, {"init_decoder": GPT}])
def test_a_greedy_search_matches(options):
    allowed, first = ints(np.arange(WORDS) != 5), ints(random_array(3, WORDS) > 0)
    cases = [[prompts(3, seed), ints([12]), ints([6]), np.float32([1.5]), allowed, first] for seed in range(6)]
    check_search("GreedySearch", cases, FOUND[:1], decoder=GPT, **options)


@pytest.mark.parametrize("early_stopping", [0, 1])
def test_beams_of_a_decoder_match(early_stopping):
    cases = [
        beams(prompts(batch, seed), *widths) for seed in range(8) for batch in (1, 3) for widths in ((1, 1), (3, 2))
    ]
    check_search("BeamSearch", cases, FOUND, decoder=GPT, early_stopping=early_stopping)


def test_every_step_s_scores_are_kept():
    case = beams(prompts(2), 2, 1)
    case[2] = ints([12])
    check_search("BeamSearch", [case], [*FOUND, TensorProto.FLOAT], decoder=GPT)


@pytest.mark.parametrize("starts_decoding", [True, False])
def test_beams_of_an_encoder_and_a_decoder_match(starts_decoding):
    inputs, embed = (
        "int32[B, E] encoder_input_ids, int32[B, E] encoder_attention_mask",
        "Gather(words, encoder_input_ids)",
    )
    if starts_decoding:
        first = encoder(inputs, embed, "encoder_attention_mask")
    else:
        first = graph(f"({inputs}) => ({CROSS.format('present')}) {{ encoder_hidden_states = {embed} {ENCODE} }}")
    graphs = {"encoder": first, "decoder": decoder("int32[B, E] encoder_attention_mask,", "encoder_attention_mask")}
    cases = [beams(prompts(2, seed), 3, 2) for seed in range(4)]
    check_search("BeamSearch", cases, FOUND, model_type=1, decoder_start_token_id=1, no_repeat_ngram_size=3, **graphs)


@pytest.mark.parametrize("is_shared", [False, True])
def test_whisper_pairs_its_timestamps(is_shared):
    first = encoder("float[B, E, 8] encoder_input_ids", "Identity(encoder_input_ids)", '""')
    special = {
        "decoder_start": 4,
        "translate": 5,
        "transcribe": 6,
        "start_of_lm": 7,
        "no_timestamps": 8,
        "beginning_timestamp": 9,
    }
    options = {f"{name}_token_id": token for name, token in special.items()}
    cases = [
        beams(
            random_array(2, 5, 8, seed=seed),
            2,
            2,
            None,
            None,
            None,
            ints([[4, 6]] * 2),
            ints([seed % 2]),
            None,
            None,
            np.float32([0.8]),
        )
        for seed in range(8)
    ]
    model, _ = contributed(
        "WhisperBeamSearch",
        *cases[0],
        dynamic=True,
        outputs=2,
        output_types=FOUND,
        encoder=first,
        decoder=decoder("", '""'),
        **TOKENS,
        **options,
    )
    ours = onnx.ModelProto.FromString(model.SerializeToString())
    next(each for each in ours.graph.node[0].attribute if each.name == "decoder").g.CopyFrom(
        decoder("", '""', is_shared)
    )
    compiled = build(ours)
    for inputs in ([x for x in case if x is not None] for case in cases):
        assert_outputs(compiled.run(inputs), ONNX_RUNTIME.run(model, inputs))


def sampler(top_p, ids, length):
    operands = ids, ints([length]), *[None] * 6, ints([0])
    model, inputs = contributed("Sampling", *operands, decoder=GPT, top_p=top_p, temperature=2.0, **TOKENS)
    compiled = build(model)
    return lambda seed: compiled.run([*inputs[:2], ints([seed])])[0]


def test_the_smallest_nucleus_is_the_greedy_choice():
    (greedy,) = build(contributed("GreedySearch", prompts(3), ints([9]), decoder=GPT, **TOKENS)[0]).run(
        [prompts(3), ints([9])]
    )
    np.testing.assert_array_equal(sampler(1e-6, prompts(3), 9)(5), greedy)


def test_samples_follow_their_probabilities_and_their_seed():
    ids = ints([[7]])
    step = helper.make_model(
        GPT, ir_version=10, opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    )
    logits = ONNX_RUNTIME.run(step, [ids, 0 * ids, ids // 7, np.zeros((2, 1, 2, 0, 4), np.float32)])[0][0, 0]
    expected = softmax(logits / 2)
    expected[[PADDING, END]] = expected[PADDING] + expected[END], 0
    sample = sampler(1.0, ids.repeat(20000, 0), 2)
    np.testing.assert_allclose(np.bincount(sample(1)[:, 1], minlength=WORDS) / 20000, expected, atol=0.015)
    assert (sample(1) == sample(1)).all()
    assert (sample(1) != sample(2)).any()


def test_a_prompt_that_leaves_no_room_fails_the_run():
    model, inputs = contributed("GreedySearch", prompts(1), ints([4]), decoder=GPT, **TOKENS)
    with pytest.raises(RunError, match="max_length is 4, and the prompt has 4"):
        build(model).run(inputs)
