"""Draws a `benchmarks.precision --json` file as an SVG chart of error against speed, on standard output."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.chart import label

_WIDTH, _HEIGHT, _LEFT, _TOP, _GAP = 170, 200, 46, 66, 24
_ERRORS = (0.001, 0.01, 0.1)
_LEAST_ERROR, _MOST_ERROR = 0.001, 0.4
# A colour for each maker, and a shape for each precision.
_OURS, _OPEN_VINO, _ONNX_RUNTIME = "#3b6fb6", "#e08a2e", "#5a9a4a"
_SQUARE, _DIAMOND, _RING = "m-4-4h8v8h-8z", "m0-5.5l5.5 5.5l-5.5 5.5l-5.5-5.5z", "m-7 0a7 7 0 1 0 14 0a7 7 0 1 0-14 0"
_MARKS = {
    "bf16": (_OURS, _SQUARE),
    "int8": (_OURS, _DIAMOND),
    "within 3%": (_OURS, _RING),
    "OpenVINO": (_OPEN_VINO, _SQUARE),
    "OpenVINO int8": (_OPEN_VINO, _DIAMOND),
    "ONNX Runtime int8": (_ONNX_RUNTIME, _DIAMOND),
}


def _mark(contender: str, x: float, y: float) -> str:
    colour, shape = _MARKS[contender]
    return f'<path d="M{x:.1f} {y:.1f}{shape}" stroke="{colour}" fill="{"none" if shape == _RING else colour}"/>'


def _height_of(error: float) -> float:
    held = min(max(error, _LEAST_ERROR), _MOST_ERROR)
    return _TOP + _HEIGHT * math.log(_MOST_ERROR / held, _MOST_ERROR / _LEAST_ERROR)


def _panel(left: float, model: str, results: Sequence[dict[str, Any]]) -> Iterator[str]:
    most = math.floor(max(each["speedup"] for each in results) + 1.5)
    yield f'<rect x="{left}" y="{_TOP}" width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#999"/>'
    yield label(left + _WIDTH / 2, _TOP - 6, model, "middle")
    yield from (f'<path d="M{left} {_height_of(error):.0f}h{_WIDTH}" stroke="#ddd"/>' for error in _ERRORS[1:])
    for speed in range(1, most):
        yield label(left + _WIDTH * speed / most, _TOP + _HEIGHT + 13, f"{speed}x", "middle")
    for each in (each for each in results if each["model"] == model and each["contender"] in _MARKS):
        yield _mark(each["contender"], left + _WIDTH * each["speedup"] / most, _height_of(each["error"]))


def draw(results: Sequence[dict[str, Any]]) -> str:
    results = [each for each in results if each["threads"] == 1]
    models = list(dict.fromkeys(each["model"] for each in results))
    width, height = _LEFT + len(models) * (_WIDTH + _GAP), _TOP + _HEIGHT + 22
    shapes = [f'<rect width="{width}" height="{height}" fill="white"/>']
    shapes.append(
        label(_LEFT, 16, "Error, against speed over ONNX Runtime at f32, on one thread. Lower right is better.")
    )
    for at, (contender, (colour, _)) in enumerate(_MARKS.items()):
        name = f"ours, {contender}" if colour == _OURS else contender
        shapes += [_mark(contender, _LEFT + 7 + 118 * at, 33), label(_LEFT + 19 + 118 * at, 37, name)]
    shapes += [label(_LEFT - 5, _height_of(error) + 4, f"{100 * error:g}%", "end") for error in _ERRORS]
    shapes += [x for at, model in enumerate(models) for x in _panel(_LEFT + at * (_WIDTH + _GAP), model, results)]
    size = f'width="{width}" height="{height}" font-family="sans-serif" font-size="11"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(draw(json.loads(Path(sys.argv[1]).read_text())))
