"""Draws the speed-ups in a `benchmarks.models --json` file as an SVG bar chart, on standard output."""

from __future__ import annotations

import json
import sys
from html import escape
from pathlib import Path
from typing import Any

_LABELS, _PER_UNIT, _BAR, _GAP, _TOP = 130, 300, 13, 9, 44
_COLOURS = ("#3b6fb6", "#e08a2e")


def label(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def draw(results: list[dict[str, Any]]) -> str:
    speedups = {(result["model"], result["threads"]): min(result["speedups"].values()) for result in results}
    models, thread_counts = (list(dict.fromkeys(part)) for part in zip(*speedups, strict=True))
    pitch = _BAR * len(thread_counts) + _GAP
    width, height = _LABELS + _PER_UNIT * max(*speedups.values(), 1.3) + 50, _TOP + pitch * len(models) + 14
    shapes = [f'<rect width="{width:.0f}" height="{height}" fill="white"/>']
    shapes.append(label(_LABELS, 16, "Speed against the faster of ONNX Runtime and OpenVINO"))
    for series, threads in enumerate(thread_counts):
        colour, left = _COLOURS[series % len(_COLOURS)], _LABELS + 100 * series
        shapes.append(f'<rect x="{left}" y="25" width="10" height="10" fill="{colour}"/>')
        shapes.append(label(left + 14, 34, f"{threads} thread{'s' * (threads > 1)}"))
        for row, model in enumerate(models):
            length, y = _PER_UNIT * speedups[model, threads], _TOP + row * pitch + series * _BAR
            shapes.append(f'<rect x="{_LABELS}" y="{y}" width="{length:.0f}" height="{_BAR - 1}" fill="{colour}"/>')
            shapes.append(label(_LABELS + length + 4, y + _BAR - 3, f"{speedups[model, threads]:.2f}"))
    shapes += [label(_LABELS - 8, _TOP + (row + 0.5) * pitch, model, "end") for row, model in enumerate(models)]
    shapes.append(f'<path d="M{_LABELS + _PER_UNIT} {_TOP - 4}V{height - 16}" stroke="black" stroke-dasharray="3"/>')
    shapes.append(label(_LABELS + _PER_UNIT, height - 4, "equal", "middle"))
    size = f'width="{width:.0f}" height="{height}" font-family="sans-serif" font-size="11"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(draw(json.loads(Path(sys.argv[1]).read_text())))
