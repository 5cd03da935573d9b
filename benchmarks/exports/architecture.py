"""What the benchmark knows of a network: how to build and call it, and which inputs it takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from benchmarks.zoo import Inputs

VOCABULARY, WIDTH, HEADS = 96, 32, 4

_TRACED = {"batch": 2, "tokens": 7, "past": 5, "source": 9, "height": 32, "width": 32, "samples": 400, "frames": 24}
_SHORTER = {"tokens": 1, "past": 11, "source": 3, "height": 32, "width": 64, "samples": 330, "frames": 17}
_LONGER = {"tokens": 19, "past": 2, "source": 21, "height": 96, "width": 64, "samples": 731, "frames": 45}
# A trace may fix a length that was meant to stay open, so each batch also runs at the traced lengths.
_RUNS = {
    "batch-1": _TRACED | {"batch": 1},
    "batch-3": _TRACED | {"batch": 3},
    "batch-1-shorter": _SHORTER | {"batch": 1},
    "batch-3-longer": _LONGER | {"batch": 3},
}


@dataclass(frozen=True)
class Port:
    """An open size is a name, or a sum of names."""

    holds: Literal["floats", "ids", "mask", "lengths"]
    shape: tuple[int | str, ...]

    @property
    def open_axes(self) -> dict[int, str]:
        return {axis: size.replace("+", "_and_") for axis, size in enumerate(self.shape) if isinstance(size, str)}

    def draw(self, sizes: Mapping[str, int], random: np.random.Generator) -> Any:
        shape = [size if isinstance(size, int) else sum(map(sizes.__getitem__, size.split("+"))) for size in self.shape]
        if self.holds == "floats":
            return random.standard_normal(shape, np.float32)
        if self.holds == "ids":
            return random.integers(3, VOCABULARY, shape)
        if self.holds == "lengths":
            return np.maximum(sizes["tokens"] - 2 * np.arange(shape[0]), 1)
        # Each row has one more place of padding than the last.
        return (np.arange(shape[1]) < shape[1] - np.arange(shape[0])[:, None]).astype(np.int64)


@dataclass(frozen=True)
class Architecture:
    """`call` takes the built module and the inputs by name. `fusions` is a model type of `onnxruntime.transformers`.

    `opsets` are for TorchScript and for dynamo. Older ones spell out what newer ones have an operator for.
    """

    build: Callable[[], Any]
    ports: Mapping[str, Port]
    call: Callable[..., Any] = lambda module, **inputs: module(*inputs.values())
    fusions: str | None = None
    opsets: tuple[int, int] = (17, 20)

    def example(self) -> Inputs:
        return self._draw(_TRACED, 0)

    def runs(self) -> Iterator[tuple[str, Inputs]]:
        for seed, (name, sizes) in enumerate(_RUNS.items(), 1):
            yield name, self._draw(sizes, seed)

    def _draw(self, sizes: Mapping[str, int], seed: int) -> Inputs:
        random = np.random.default_rng(seed)
        return {name: port.draw(sizes, random) for name, port in self.ports.items()}


def floats(*shape: int | str) -> Port:
    return Port("floats", ("batch", *shape))


def ids(length: int | str = "tokens") -> Port:
    return Port("ids", ("batch", length))


def mask(length: int | str = "tokens") -> Port:
    return Port("mask", ("batch", length))
