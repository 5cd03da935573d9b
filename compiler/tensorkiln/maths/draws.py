"""Random draws. Each number is a hash of a key and its own position, so no order of evaluation can change it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.narrow_types import float_limits
from tensorkiln.ir.types import F32, F64, INT32, INT64, UINT64, DType
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.checks import check_rank
from tensorkiln.maths.scans import cumulative
from tensorkiln.primitives import Tensor, constant, exp, kernel, log, require, sqrt, tabulate, where
from tensorkiln.primitives.graph import active_graph


def _hash(key: Tensor, position: Tensor) -> Tensor:
    """Number `position` of the SplitMix64 stream that starts at `key` (Steele, Lea and Flood, 2014)."""
    bits = key + (position.cast(UINT64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


def make_key(seed: float | None) -> Tensor:
    """Each trip of a loop gets its own key, and without a seed each run does."""

    def draw(build: Builder, key: Buffer) -> None:
        key[0] = build.call_for(UINT64, "tk_fresh_seed")

    if seed is None:
        (key,) = kernel(draw, [], [(UINT64, ())])
    else:
        key = constant(seed, INT64 if isinstance(seed, int) else F64).bitcast(UINT64)
    for trip in (0, *active_graph().trips):
        key = _hash(key, constant(trip, INT64))
    return key


def uniform(key: Tensor, shape: Sequence[Dim], dtype: DType) -> Tensor:
    """Numbers in [0, 1) that `dtype` holds exactly, in f32 or f64."""
    digits: int = float_limits(dtype.numpy).nmant + 1
    bits = _hash(key, tabulate(shape, lambda at: dims.flatten_index(at, shape))) >> 64 - digits
    return (bits.cast(INT64).cast(F64) if dtype is F64 else bits.cast(INT32).cast(F32)) * 2.0**-digits


def normal(key: Tensor, shape: Sequence[Dim], dtype: DType) -> Tensor:
    """Numbers of mean 0 and variance 1 by the Box-Muller transform, in f64 for that `dtype` and otherwise in f32."""
    first, second = (uniform(_hash(key, key.like(draw)), shape, F64 if dtype is F64 else F32) for draw in (0, 1))
    return sqrt(log(1 - first) * -2) * (second * math.tau).apply("cos")


def choose_classes(logits: Tensor, count: Dim, dtype: DType, seed: float | None) -> Tensor:
    """For each row, `count` classes drawn with replacement by their unnormalised log-probabilities."""
    check_rank(logits, 2)
    batch, classes = logits.shape
    require(dims.less(0, classes), "there must be a class to choose, but the input has the shape ", logits.shape)
    totals = cumulative("add", exp(logits - logits.max(1, keepdims=True)).cast(F64), 1)
    targets = uniform(make_key(seed), (batch, count), F64) * totals.slice(1, classes - 1, 1)

    def bisect(build: Builder, sample: Register, totals: Buffer, targets: Buffer, chosen: Buffer) -> None:
        low, high = build.variable(0), build.variable(classes - 1)
        with build.repeat_while(lambda: low.value < high.value):
            middle = low.value + high.value >> 1
            is_within = targets[sample] < totals[sample / count, middle]
            low.value, high.value = is_within.select(low.value, middle + 1), is_within.select(middle, high.value)
        chosen[sample] = low.value

    return kernel(bisect, [totals, targets], [(dtype, targets.shape)], tasks=targets.count, cost=100)[0]


def drop_out(x: Tensor, share: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with zeros where uniform `noise` is below `share` and the rest scaled up, and the mask of what is kept."""
    require(((share >= 0) & (share < 1)).dim(), "the ratio must be at least 0 and below 1", code="bad-operand")
    mask = noise >= share.cast(noise.dtype)
    return where(mask, x * (1 / (1 - share)), 0), mask
