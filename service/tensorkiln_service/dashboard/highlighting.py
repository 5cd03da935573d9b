"""Code as HTML. Pygments cuts all but MLIR into tokens, and each is escaped here."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Sequence
from functools import cache, lru_cache
from html import escape
from itertools import groupby
from operator import itemgetter

from markupsafe import Markup
from pygments import token as kinds
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from rapidfuzz.distance import Indel

from tensorkiln.diagnostics.rendering import printable

Token = tuple[str, str]

# A kind comes before its parent. Each class is coloured in the style sheet.
_CLASSES = (
    (kinds.Comment, "c"),
    (kinds.Keyword.Type, "t"),
    (kinds.Keyword, "k"),
    (kinds.String, "s"),
    (kinds.Number, "n"),
    (kinds.Name.Variable, "v"),
    (kinds.Name.Function, "k"),
    (kinds.Name.Label, "l"),
    (kinds.Name.Constant, "l"),
)
# Lines that share less than this are two lines, and not one that was edited.
_MIN_LIKENESS = 0.6
# Each pattern with its class. As one expression they are several times quicker than a lexer that tries each in turn.
_MLIR_RULES = (
    (r"\s+", ""),
    (r"//.*|\bloc\(.*", "c"),
    (r"%[\w$.#-]+", "v"),
    (r"[@^][\w$.-]+", "l"),
    (r'"\w+\.[\w.]+"(?=\()', "k"),
    (r'"(?:[^"\\]|\\.)*"?', "s"),
    (r"[!#][\w.]+|(?:tensor|memref|vector|index|complex|[su]?i\d+|b?f\d+\w*)\b", "t"),
    (r"(?<=<)(?:(?:\d+|\?)x)+", "t"),
    (r"0x[0-9a-fA-F]+|-?\d+(?:\.\d*)?(?:[eE][+-]?\d+)?", "n"),
    (r"[A-Za-z_][\w.]*(?= =)", ""),
    (r"[a-z_]+\.[\w.]+|(?:module|return|call)\b", "k"),
    (r"\w+|.", ""),
)
_MLIR_TOKEN = re.compile("|".join(f"({pattern})" for pattern, _ in _MLIR_RULES))
_IGNORED_IN_EDITS = (re.compile(r"^%.*|\s+"), re.compile(r"\s+"))


def highlight_block(text: str, language: str) -> Markup:
    return Markup("\n").join(highlight_line(line, language) for line in text.split("\n"))


def highlight_line(
    line: str,
    language: str,
    mark: Sequence[int] | None = None,
    other: str | None = None,
    sought: re.Pattern[str] | None = None,
) -> Markup:
    """Marks the tokens within the span `mark`, or else those that `other`, the line's other version, lacks.

    What matches `sought` is marked as a hit, to the character.
    """
    line = line.expandtabs() if mark is None else line
    tokens = _tokenise(line, language)
    marked: Container[int] = ()
    if mark is not None:
        marked = set(_within(tokens, *mark))
    elif other is not None:
        marked = _edited(tokens, _tokenise(other.expandtabs(), language))
    hits = {column for hit in sought.finditer(line) for column in range(*hit.span())} if sought else set()
    pieces = []
    for is_hit, parts in groupby(_cut_at(tokens, hits), key=itemgetter(0)):
        html = "".join(_spell(token, position in marked and not is_hit) for _, position, token in parts)
        html = html.replace("</mark><mark>", "")
        pieces.append(f'<mark class="hit">{html}</mark>' if is_hit else html)
    return Markup("".join(pieces))


# A page has thousands of tokens, and few that differ.
@lru_cache(maxsize=1000)
def _spell(token: Token, is_marked: bool) -> str:
    style, text = token
    piece = escape(printable(text.replace("\t", "    ")), quote=False)
    piece = f'<span class="{style}">{piece}</span>' if style else piece
    return f"<mark>{piece}</mark>" if is_marked else piece


def _cut_at(tokens: list[Token], hits: set[int]) -> Iterator[tuple[bool, int, Token]]:
    """The parts of each token that are in and out of the columns `hits`, with the token's position."""
    start = 0
    for position, (style, text) in enumerate(tokens):
        if not hits:
            yield False, position, (style, text)
            continue
        for is_hit, characters in groupby(enumerate(text, start), key=lambda pair: pair[0] in hits):
            yield is_hit, position, (style, "".join(character for _, character in characters))
        start += len(text)


def _tokenise(line: str, language: str) -> list[Token]:
    if language == "mlir":
        return [(_MLIR_RULES[(token.lastindex or 1) - 1][1], token[0]) for token in _MLIR_TOKEN.finditer(line)]
    # Some lexers know a comment only by the end of its line.
    tokens = _lexer(language).get_tokens_unprocessed(line + "\n")
    return [(_class_of(kind), text.removesuffix("\n")) for _, kind, text in tokens if text != "\n"]


def _within(tokens: list[Token], start: int, end: int) -> Iterator[int]:
    column = 0
    for position, (_, text) in enumerate(tokens):
        if column < end and start < column + len(text):
            yield position
        column += len(text)


def _edited(tokens: list[Token], others: list[Token]) -> set[int]:
    """Values' names count only where nothing else differs, since they are mostly renumbered."""
    for ignored in _IGNORED_IN_EDITS:
        ours, theirs = ([ignored.sub("", text) for _, text in each] for each in (tokens, others))
        if Indel.normalized_similarity(ours, theirs) < _MIN_LIKENESS:
            break
        if ours != theirs:
            return {edit.src_pos for edit in Indel.editops(ours, theirs) if edit.tag == "delete"}
    return set()


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language)


@cache
def _class_of(kind: kinds._TokenType) -> str:
    return next((style for parent, style in _CLASSES if kinds.is_token_subtype(kind, parent)), "")
