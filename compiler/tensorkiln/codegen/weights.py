"""The blob of weights. They never enter LLVM, and only one of them is in memory at a time."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.types import TensorType

_CACHE_LINE = 64


class Blob:
    def __init__(self) -> None:
        self.size = 0
        self._offsets: dict[Elements, int] = {}

    def place(self, constant: Elements) -> int:
        """Where a constant will be. It is not read until the blob is written."""
        if constant not in self._offsets:
            type = constant.type
            assert isinstance(type, TensorType) and isinstance(type.count, int)
            self._offsets[constant] = self.size
            self.size += -(-type.count * type.dtype.size // _CACHE_LINE) * _CACHE_LINE
        return self._offsets[constant]

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            for constant, offset in self._offsets.items():
                # An empty constant may still be one of strings, which has no bytes to view.
                if (array := constant.read()).size:
                    file.seek(offset)
                    file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            file.truncate(self.size)
        self._offsets.clear()
