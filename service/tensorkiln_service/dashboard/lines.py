"""A stored text by its lines."""

from __future__ import annotations

from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence

_PIECE_BYTES = 2**16


class Lines(Sequence[str]):
    """A page shows few of them, so the text is decoded and split a piece at a time, as it is asked for."""

    def __init__(self, text: bytes) -> None:
        # Looking for one byte is much quicker than for two.
        text = text.replace(b"\r\n", b"\n") if b"\r" in text else text
        self._text = text = text.removeprefix(BOM_UTF8).rstrip(b"\n")
        self._split: dict[int, list[str]] = {}
        # The first byte and the first line of each piece, and of one past the last.
        self._offsets, self._firsts = [0], [0]
        while (start := self._offsets[-1]) <= len(text):
            end = found if (found := text.find(b"\n", start + _PIECE_BYTES)) >= 0 else len(text)
            self._offsets.append(end + 1)
            self._firsts.append(self._firsts[-1] + text.count(b"\n", start, end) + 1)

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, at: int) -> str:  # type: ignore[override]
        piece = bisect_right(self._firsts, at := range(len(self))[at]) - 1
        if piece not in self._split:
            self._split[piece] = self._lines_of(piece)
        return self._split[piece][at - self._firsts[piece]]

    def __iter__(self) -> Iterator[str]:
        for piece in range(len(self._offsets) - 1):
            yield from self._lines_of(piece)

    def _lines_of(self, piece: int) -> list[str]:
        return self._text[self._offsets[piece] : self._offsets[piece + 1] - 1].decode(errors="replace").split("\n")
