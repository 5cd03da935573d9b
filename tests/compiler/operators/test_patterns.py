"""RegexFullMatch and Tokenizer, against ONNX Runtime."""

import itertools
import random
import sys
import threading

import numpy as np
import pytest
from onnx import helper
from tests.support.compiling import assert_matches_oracle, build, rejection_of
from tests.support.models import graph_model, node_model

import tensorkiln
from tensorkiln.diagnostics import Outcome
from tensorkiln.maths.patterns import automata

TEXTS = np.array([["A naïve doc_2,\vin 3 €\nΣίφθης 漢字😀", ""], ["one;two  x.y", "é"]], object)
LETTERS = "aab AK_1\n-.é€😀\u212aΣς"
ATOMS = r"""a a b k é É Σ 😀 _ - \. . \n \w \W \d \s \S [ab] [^a] [^\Wk] [a-é] []a-] [[:upper:]] [[:^alpha:]1] \pL \PL
    \p{Greek} [\p{^Ll}a] \x{20ac} [^\x{20ac}-\x{1F5FF}] \141 \x4b \Q.-\E \b \B ^ $ \A \z (?:) a{,2}""".split()  # noqa: SIM905
GROUPS = ["(", "(?:", "(?i:", "(?s:", "(?m:", "(?U-i:", "((?im)", "(?P<name>"]
REPEATS = ["*", "+", "?", "*?", "+?", "{2}", "{0}", "{1,3}", "{2,}", "{0,2}?"]


def random_pattern(draw, depth=3):
    if depth == 0 or draw.random() < 0.15:
        return draw.choice(ATOMS)
    first, second = (random_pattern(draw, depth - 1) for _ in range(2))
    group = draw.choice(GROUPS).replace("name", f"n{draw.getrandbits(40)}")
    return draw.choice([first + second, f"{first}|{second}", *(f"{group}{first}){draw.choice(REPEATS)}",) * 2])


def match(pattern):
    return "RegexFullMatch", {"pattern": pattern}


def tokenise(**attributes):
    return "Tokenizer", {"domain": "com.microsoft", "mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes


def model_of(calls, texts=TEXTS, dynamic=True):
    """Each output is named for its call, so that a mismatch shows the pattern."""
    nodes = [helper.make_node(op, ["x"], [f"{at} {given!a}"], **given) for at, (op, given) in enumerate(calls)]
    outputs = [node.output[0] for node in nodes]
    return graph_model(nodes, {"x": texts}, outputs, domains={"com.microsoft": 1}, dynamic=dynamic)


def check(calls, texts=TEXTS, **options):
    texts = np.array(texts, object)
    assert_matches_oracle(model_of(calls, texts, **options), [texts])


@pytest.mark.parametrize("is_deterministic", [True, False])
def test_random_patterns_match(is_deterministic, monkeypatch, seed=0):
    if not is_deterministic:
        monkeypatch.setattr(automata, "_EFFORT", 0)
    draw = random.Random(2 * seed + is_deterministic)
    texts = ["".join(draw.choices(LETTERS, k=length)) for length in [0, 1, 2, 2, 3, 4, 6, 12] * 40]
    calls = [match(random_pattern(draw)) for _ in range(40)]
    for _ in range(15):
        options = {"mark": draw.randrange(2), "mincharnum": draw.choice([1, 1, 2, 3])}
        # Between the bytes of a character, ONNX Runtime finds an empty \B, and then fails or never ends.
        first, *others = (random_pattern(draw).replace(r"\B", r"\B\w") for _ in range(draw.randint(2, 4)))
        calls += [tokenise(tokenexp=f"(?:{first})", **options), tokenise(separators=others, **options)]
    check(calls, texts)


def test_the_patterns_that_people_write_match():
    patterns = ["[a-zA-Z0-9_]+", ".", r"\b\w\w+\b", r"\S{3,}", r"\pL+|\pN", "q", "n|na|naï", r"(?i)Σ\w*|\p{Han}"]
    calls = [tokenise(tokenexp=pattern, mark=at % 2) for at, pattern in enumerate(patterns)]
    calls += [tokenise(separators=[" ", "[.;]", r"\,"], mincharnum=2), tokenise(separators=[""], mark=1)]
    check([*calls, tokenise(tokenexp="a", separators=[r"\s+", "^o"]), match("")])


def test_the_corners_of_the_syntax_match():
    patterns = [r"a(?i)*A", r"(a(?i)|b)a", r"a\Q\E*", r"(?i)\Qa{", r"a{01}", r"a{1", r"[+-[:a:]]", r"[]-a]+", r"[^]]"]
    patterns += [r"[\d-a]+", r"[[:a]+", r"\0|\x{000061}", r"\C", r"\C{3}", r".\C", r"\C.", r"(?s)a\C*", r"^*a$+"]
    check(
        map(match, patterns), ["".join(each) for n in range(4) for each in itertools.product("aAbé€{]:-\0", repeat=n)]
    )


def test_classes_hold_the_same_characters_throughout_unicode():
    codes = [*range(0x3000), *range(0x3000, 0xD800, 97), *range(0xE000, sys.maxunicode, 97), 0x10400, sys.maxunicode]
    classes = [r"\pL", r"(?i)\P{Lu}", r"\p{Han}", r"(?i)[^k-ǅ]", r"(?i)\W", r"(?i)𐐨", r"[\777-\x{2FFF}]", r"\p{Any}"]
    check(map(match, classes), [*map(chr, codes)])


def test_a_pattern_with_exponentially_many_sets_of_states_matches():
    draw = random.Random(0)
    texts = ["".join(draw.choices("ab", k=draw.randrange(90))) for _ in range(60)]
    check([match("[ab]{30}a[ab]*"), match("[ab]*a[ab]{30}"), tokenise(tokenexp="[ab]{20}a[ab]{0,9}")], texts)


def test_patterns_that_make_other_engines_search_again_take_one_pass():
    """A search from each start would take 10^11 steps, and backtracking would never end."""
    model = model_of([match("(a*)*b"), tokenise(tokenexp="a*b|a")], TEXTS[0])
    matches, tokens = build(model).run([np.array(["a" * 500_000], object)])
    assert not matches[0]
    assert tokens.shape == (1, 500_000)


def test_a_long_search_can_be_cancelled():
    model, cancellation = build(model_of([tokenise(tokenexp="[ab]{1000}" * 20)], TEXTS[0])), tensorkiln.Cancellation()
    threading.Timer(0.2, cancellation.cancel).start()
    with pytest.raises(tensorkiln.RunCancelledError):
        model.run([np.array(["a" * 10_000_000], object)], cancellation)


def test_groups_may_nest_deeper_than_python_calls():
    check([match("(a" * 3000 + ")?" * 3000)], ["", "aaa", "ab"])


@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 2)])
def test_an_empty_input_has_no_tokens(shape):
    check([tokenise(tokenexp="a", mark=1), match("a")], np.empty(shape, object), dynamic=False)


def test_constant_strings_are_matched_too():
    assert_matches_oracle(*node_model("RegexFullMatch", TEXTS, constant=[0], pattern=r"\pL"))


@pytest.mark.parametrize(
    "bad", [b"\x80", b"\xc3", b"\xc3a", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xff"]
)
def test_bytes_that_are_not_utf8_are_no_character(bad):
    texts = np.array([b"a", "é".encode() + bad], object)
    characters, anything = build(model_of([match("(?s).*"), match(r"\C*")], texts)).run([texts])
    assert (characters.tolist(), anything.tolist()) == ([True, False], [True, True])
    with pytest.raises(tensorkiln.RunError, match="position 1 is not UTF-8"):
        build(model_of([tokenise(tokenexp="a")], texts)).run([texts])


def test_a_token_may_not_cut_a_character():
    with pytest.raises(tensorkiln.RunError, match="ends inside a character"):
        build(model_of([tokenise(tokenexp=r"\C")])).run([TEXTS])


@pytest.mark.parametrize(
    ("call", "outcome", "phrase"),
    [
        (match("(?=a)"), Outcome.INVALID, "invalid perl operator: (?="),
        (match(r"(a)\1"), Outcome.INVALID, r"invalid escape sequence: \1"),
        (match("a{1001}"), Outcome.INVALID, "invalid repetition size"),
        (match("(" + "a" * 300), Outcome.INVALID, "missing )"),
        (tokenise(separators=[" ", "[a"]), Outcome.INVALID, "'[a' is not a regular expression: missing ]"),
        (tokenise(tokenexp=""), Outcome.INVALID, "tokenexp or separators"),
        (tokenise(tokenexp=".", mincharnum=2), Outcome.INVALID, "mincharnum cannot be 2"),
        (match("a" * 100_001), Outcome.LIMIT, "100,000 characters"),
        (match("[ab]{1000}" * 201), Outcome.LIMIT, "200,000 states"),
        (match(r"\pL{1000}"), Outcome.LIMIT, "too large for RE2"),
        (match("".join(f"[a{chr(0x4E00 + at)}]" for at in range(1001))), Outcome.LIMIT, "1,000 different classes"),
        (tokenise(separators=["a"] * 257), Outcome.LIMIT, "256 separators"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_or_oversized_pattern_is_refused(call, outcome, phrase):
    error = rejection_of(model_of([call]))
    assert error.outcome is outcome
    assert phrase in error.diagnostics[0].message
