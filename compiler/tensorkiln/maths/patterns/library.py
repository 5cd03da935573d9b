"""What we ask of RE2 while compiling: whether a pattern is valid, and which characters a class holds.

So the refusals, the Unicode tables and the folding of case are those of ONNX Runtime. No artifact links RE2.
"""

from __future__ import annotations

import re
import sys
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorkiln.diagnostics import InvalidError, LimitError
from tensorkiln.maths.strings import CASED_CHARACTERS

CODE_POINTS = sys.maxunicode + 1
# An octal escape, or `\xFF`, names no later character.
_SHORT_ESCAPES = 0o1000
_SMALLER = "split the pattern between several nodes, or repeat its parts fewer times"


def too_large(what: str, limit: int) -> LimitError:
    return LimitError("pattern-limit", f"the regular expression has more than {limit:,} {what}", help=_SMALLER)


def _compile(pattern: str) -> Any:
    import re2  # Few models need it.

    options = re2.Options()
    options.log_errors, options.longest_match = False, True
    try:
        return re2.compile(pattern.encode(errors="surrogateescape"), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
    if reason.startswith("pattern too large"):
        raise LimitError("pattern-limit", "the regular expression is too large for RE2", help=_SMALLER)
    raise InvalidError(
        "bad-attribute",
        f"'{pattern:.200}' is not a regular expression: {reason:.200}",
        help="use RE2's syntax, which has no lookaround, no backreference and no count above 1000",
    )


def check_syntax(pattern: str) -> None:
    _compile(pattern)


@dataclass(frozen=True)
class Characters:
    """A part of a pattern that matches one character, as it is written, with the flags that bear on it."""

    text: str
    flags: str = ""

    @property
    def is_literal(self) -> bool:
        if len(self.text) > 1 or self.text == ".":
            return False
        return "i" not in self.flags or unicodedata.category(self.text) == "Lo"

    def bounds(self) -> list[int]:
        """The code points at which membership changes, in order."""
        if self.is_literal:
            return [ord(self.text), ord(self.text) + 1]
        probes = self._probes()
        text = probes.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass").encode(errors="surrogatepass")
        starts = np.flatnonzero(np.frombuffer(text, np.uint8) & 0xC0 != 0x80)
        runs = _compile(f"(?{self.flags}:{self.text})+").finditer(text)
        changes = np.searchsorted(starts, [offset for run in runs for offset in run.span()])
        return [int(code) for code in np.append(probes, CODE_POINTS)[changes]]

    def _probes(self) -> np.typing.NDArray[np.int64]:
        """Every code point at which membership might change. To try all of Unicode takes a hundred times as long."""
        if "\\p" in self.text.lower():
            return np.arange(CODE_POINTS)
        dense = CASED_CHARACTERS if "i" in self.flags else _SHORT_ESCAPES + 1
        named = [*map(ord, self.text), *(int(code, 16) for code in re.findall(r"x\{([0-9a-fA-F]+)\}", self.text))]
        sparse = sorted({code for first in named for code in (first, first + 1) if dense <= code < CODE_POINTS})
        return np.concatenate([np.arange(dense), np.array(sparse, np.int64)])
