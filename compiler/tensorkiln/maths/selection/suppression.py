"""Non-maximum suppression."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BOOL, F32, INDEX, INT64
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.selection.heap import Heap, by_key, sort_keys
from tensorkiln.maths.selection.masks import coordinates_of, marked_positions
from tensorkiln.primitives import Tensor, arange, kernel, stack, take

# A candidate is compared with this many of the chosen boxes at a time.
_LANES = 8

# Low and high along one axis, and then along the other.
_Box = Sequence[Register]


def suppress_overlaps(
    boxes: Tensor, scores: Tensor, passes: Tensor, limit: Dim, overlap: Tensor, *, is_centred: bool
) -> Tensor:
    """Rows of (image, class, box): up to `limit` of each class, best first, that overlap no better one by more.

    `boxes` is (image, box, 4), with two corners or a centre and sizes. `scores` and `passes` are (image, class, box).
    """
    batch, classes, length = scores.shape
    room = dims.ceildiv(limit, _LANES) * _LANES

    def suppress(build: Builder, task: Register, boxes: Buffer, keys: Buffer, passes: Buffer, *others: Buffer) -> None:
        threshold, candidates, edges, chosen, counts = others
        precedes = by_key(keys.offset(task * length))
        heap = Heap(candidates.offset(task * length), lambda one, other: precedes(other, one))
        left, found, kept = build.variable(0), build.variable(0), edges.offset(task * 4 * room, shape=(4, room))
        with build.each(length) as at:
            heap.items[left.value] = at
            left.value += passes[task * length + at].convert(INDEX)
        heap.arrange(left.value)
        with build.repeat_while(lambda: (left.value > 0) & (found.value < limit)):
            best = heap.pop(left.value)
            left.value -= 1
            box = _read_box(boxes.offset((task / classes * length + best) * 4), is_centred=is_centred)
            with build.when(~_overlaps_any(box, kept, found.value, threshold[0])):
                for side, edge in enumerate(box):
                    kept[side, found.value] = edge
                chosen[task * limit + found.value] = best
                found.value += 1
        counts[task] = found.value

    scratch = [(INT64, scores.shape), (F32, (batch, classes, 4, room))]
    results = [(INT64, [batch * classes * limit]), (INT64, (batch, classes, 1))]
    inputs = [boxes, ~sort_keys(scores), passes, overlap]
    *_, chosen, counts = kernel(suppress, inputs, [*scratch, *results], tasks=batch * classes, cost=20 * length)
    slots = marked_positions(arange(limit) < counts)
    image, label, _ = coordinates_of(slots, (batch, classes, limit))
    return stack([image, label, take(chosen, slots, 0)], 1)


def _read_box(numbers: Buffer, *, is_centred: bool) -> _Box:
    edges: list[Register] = []
    for one, other in ((numbers[0], numbers[2]), (numbers[1], numbers[3])):
        edges += (one - other / 2, one + other / 2) if is_centred else (one.minimum(other), one.maximum(other))
    return edges


def _overlaps_any(box: _Box, kept: Buffer, count: Register, threshold: Register) -> Register:
    build, room = kept.build, kept.shape[1]
    start, overlaps = build.variable(0), build.variable(False, BOOL)
    with build.repeat_while(lambda: (start.value < count) & ~overlaps.value):
        is_used = build.vector(tuple(range(_LANES)), INDEX) < count - start.value
        others = [kept.load(start.value + side * room, _LANES, is_used) for side in range(4)]
        shared = _area(
            [box[side].minimum(others[side]) if side % 2 else box[side].maximum(others[side]) for side in range(4)]
        )
        overlaps.value = (is_used & (shared / (_area(box) + _area(others) - shared) > threshold)).any()
        start.value += _LANES
    return overlaps.value


def _area(box: _Box) -> Register:
    return (box[1] - box[0]).maximum(0) * (box[3] - box[2]).maximum(0)
