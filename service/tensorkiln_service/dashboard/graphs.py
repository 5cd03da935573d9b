"""Where each node of an excerpt goes in its picture: a row for each rank, flowing downwards."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import fmean

from tensorkiln_workers.views import Excerpt, GraphNode

_WIDTH, _HEIGHT = 168, 58
_ACROSS, _DOWN, _MARGIN = 14, 32, 4


@dataclass(frozen=True)
class Box:
    node: GraphNode
    x: float
    y: float
    width: int = _WIDTH
    height: int = _HEIGHT


@dataclass(frozen=True)
class Picture:
    """`edges` are SVG paths."""

    width: int
    height: int
    boxes: list[Box]
    edges: list[str]


def draw(excerpt: Excerpt) -> Picture:
    rows = _rows(excerpt)
    widest = max(map(len, rows))
    boxes = {
        position: Box(
            excerpt.nodes[position],
            _MARGIN + (column + (widest - len(row)) / 2) * (_WIDTH + _ACROSS),
            _MARGIN + depth * (_HEIGHT + _DOWN),
        )
        for depth, row in enumerate(rows)
        for column, position in enumerate(row)
    }
    return Picture(
        widest * (_WIDTH + _ACROSS) - _ACROSS + 2 * _MARGIN,
        len(rows) * (_HEIGHT + _DOWN) - _DOWN + 2 * _MARGIN + _DOWN // 2,
        list(boxes.values()),
        [_edge(boxes[start], boxes[end]) for start, end in excerpt.edges],
    )


def _rows(excerpt: Excerpt) -> list[list[int]]:
    """From the middle outwards, each node goes near its neighbours, so that few edges cross."""
    rows: dict[int, list[int]] = {}
    columns: dict[int, float] = {}

    def wanted_column(position: int) -> float:
        near = [columns[end] for edge in excerpt.edges if position in edge for end in edge if end in columns]
        return fmean(near) if near else math.inf

    for rank in sorted({node.rank for node in excerpt.nodes}, key=abs):
        rows[rank] = sorted((at for at, node in enumerate(excerpt.nodes) if node.rank == rank), key=wanted_column)
        columns |= {position: column - len(rows[rank]) / 2 for column, position in enumerate(rows[rank])}
    return [rows[rank] for rank in sorted(rows)]


def _edge(start: Box, end: Box) -> str:
    # Edges that meet in one box arrive apart, each nearer to the side that it comes from.
    lean = max(-60, min(60, (start.x - end.x) / 5))
    x0, y0, x1, y1 = start.x + _WIDTH / 2 - lean / 2, start.y + _HEIGHT, end.x + _WIDTH / 2 + lean, end.y
    if start.y == end.y:
        return f"M{x0} {y0} C{x0} {y0 + 20} {x1} {y0 + 20} {x1} {y0}"
    return f"M{x0} {y0} C{x0} {y0 + 18} {x1} {y1 - 24} {x1} {y1 - 6} V{y1}"
