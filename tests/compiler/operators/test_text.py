import numpy as np
import pytest
from onnx import TensorProto, helper
from tests.support.compiling import assert_matches_oracle, build, rejection_of
from tests.support.models import graph_model, node_model, text_model

from tensorkiln import RunError


def strings(*texts):
    return np.array(texts, object)


def test_equality_and_joining_broadcast_over_constants_and_inputs():
    model = text_model(
        "(string[N, 1] x) => (same, joined) { same = Equal(x, words)  joined = StringConcat(x, words) }",
        constants={"words": strings("", "a", "ab", "é")},
    )
    assert_matches_oracle(model, [strings("a", "abc", "é", "")[:, None]], [strings("x" * 100_000)[:, None]])


def test_splitting():
    settings = [{}, {"maxsplit": 1}, {"maxsplit": 0}, {"delimiter": "--"}, {"delimiter": " ", "maxsplit": 2}]
    nodes = [helper.make_node("StringSplit", ["x"], [f"y{at}", f"n{at}"], **each) for at, each in enumerate(settings)]
    x = strings("a b  c ", "  lead", "", "   ", "--a---b--", "ü--ß").reshape(2, 3)
    model = graph_model(nodes, {"x": x}, [name for node in nodes for name in node.output], dynamic=True)
    assert_matches_oracle(model, [x], [x[:1, 2:]], [x[:0]])


def test_case_and_stop_words_beyond_ascii():
    def normalise(name, action):
        return helper.make_node("StringNormalizer", ["x"], [name], case_change_action=action, stopwords=["ÉTÉ", "a"])

    x = strings("été", "Grüße", "A", "ПРИвет", "\u023a\U00010400", "")
    compiled = build(
        graph_model([normalise("up", "UPPER"), normalise("low", "LOWER")], {"x": x}, ["up", "low"], dynamic=True)
    )
    upper, lower = compiled.run([x])
    assert upper.tolist() == ["GRÜßE", "ПРИВЕТ", "\u023a\U00010400", ""]
    assert lower.tolist() == ["grüße", "привет", "\u2c65\U00010428", ""]
    assert [result.tolist() for result in compiled.run([x[:1]])] == [[""], [""]]


@pytest.mark.parametrize(
    "x",
    [
        np.float32([0, -1.5, 0.1, 1e-20, 123456792, np.nan, np.inf, -np.inf]),
        np.int64([0, -(2**63), 2**63 - 1]),
        np.uint64([2**64 - 1]),
        np.int8([-128, 5]),
    ],
    ids=lambda x: x.dtype.name,
)
def test_numbers_become_strings_and_come_back(x):
    nodes = [
        helper.make_node("Cast", ["x"], ["text"], to=TensorProto.STRING),
        helper.make_node("CastLike", ["text", "x"], ["y"]),
    ]
    assert_matches_oracle(graph_model(nodes, {"x": x}, ["text", "y"]), [x])


def test_text_that_is_no_number_fails_the_run():
    compiled = build(node_model("Cast", strings("1"), to=TensorProto.INT64, dynamic=True)[0])
    assert compiled.run([[" 12 ", "-100.5", "1e3", "+9007199254740993"]])[0].tolist() == [12, -100, 1000, 2**53 + 1]
    for text in ["", "12 apples", "NaN", "1\x002", "18446744073709551616"]:
        with pytest.raises(RunError, match=r"'node' \(Cast\): the string at position 1 is not a 64-bit integer"):
            compiled.run([["1", text]])


@pytest.mark.parametrize("kind", ["pool_int64s", "pool_strings"])
def test_ngrams_in_every_mode(kind):
    random = np.random.default_rng(0)
    grams = [[(0,), (3,)], [(0, 1), (1, 1), (2, 0)], [(0, 1, 2), (1, 0, 0), (2, 2, 2)]]
    spell = (lambda tokens: tokens.astype(str).astype(object)) if kind == "pool_strings" else (lambda tokens: tokens)
    pool = {kind: spell(np.concatenate([np.ravel(level) for level in grams])).tolist()}
    pool |= {"ngram_counts": [0, 2, 8], "ngram_indexes": random.permutation(8), "weights": random.random(8)}
    nodes = [
        helper.make_node(
            "TfIdfVectorizer",
            ["x"],
            [mode],
            mode=mode,
            min_gram_length=least,
            max_gram_length=most,
            max_skip_count=skips,
            **pool,
        )
        for mode, least, most, skips in [("TF", 1, 3, 2), ("IDF", 2, 2, 0), ("TFIDF", 1, 2, 40)]
    ]
    x = spell(random.integers(0, 5, (4, 30)))
    assert_matches_oracle(graph_model(nodes, {"x": x}, ["TF", "IDF", "TFIDF"], dynamic=True), [x], [x[:, :1].copy()])


@pytest.mark.parametrize(
    "fault", [{"ngram_counts": [0, 3]}, {"ngram_counts": [0, 9]}, {"ngram_indexes": [0]}, {"mode": "X"}]
)
def test_a_malformed_pool_is_invalid(fault):
    sound = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0}
    sound |= {"pool_int64s": [1, 2, 1, 2], "ngram_counts": [0, 2], "ngram_indexes": [0, 1, 2]}
    model, _ = node_model("TfIdfVectorizer", np.arange(3), **sound | fault)
    assert rejection_of(model).diagnostics[0].code == "bad-attribute"
