"""Random operators. Each number is a hash of a key and its own position, so no order of evaluation can change it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.narrow_types import float_limits
from tensorkiln.ir.types import BF16, BOOL, F16, F32, F64, INT32, INT64, UINT64, DType
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.maths.working_types import widen
from tensorkiln.operators.arguments import check_choice, check_rank
from tensorkiln.operators.casts import convert
from tensorkiln.operators.registry import Node, operator
from tensorkiln.operators.scans import cumulative
from tensorkiln.operators.twister import twisted_uniform
from tensorkiln.primitives import Tensor, branch, constant, exp, full, kernel, log, require, sqrt, tabulate, where
from tensorkiln.primitives.graph import active_graph

_FLOATS = tuple(dtype.onnx for dtype in (F32, F16, F64, BF16))


def _hash(key: Tensor, position: Tensor) -> Tensor:
    """Number `position` of the SplitMix64 stream that starts at `key` (Steele, Lea and Flood, 2014)."""
    bits = key + (position.cast(UINT64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


def _make_key(seed: float | None) -> Tensor:
    def draw(build: Builder, key: Buffer) -> None:
        key[0] = build.call_for(UINT64, "tk_fresh_seed")

    if seed is None:
        (key,) = kernel(draw, [], [(UINT64, ())])
    else:
        key = constant(seed, INT64 if isinstance(seed, int) else F64).bitcast(UINT64)
    for trip in (0, *active_graph().trips):
        key = _hash(key, constant(trip, INT64))
    return key


def _uniform(key: Tensor, shape: Sequence[Dim], dtype: DType) -> Tensor:
    """Numbers in [0, 1) that `dtype` holds exactly, in f32 or f64."""
    digits: int = float_limits(dtype.numpy).nmant + 1
    bits = _hash(key, tabulate(shape, lambda at: dims.flatten_index(at, shape))) >> 64 - digits
    return (bits.cast(INT64).cast(F64) if dtype is F64 else bits.cast(INT32).cast(F32)) * 2.0**-digits


def _float_type(code: int) -> DType:
    check_choice("the result's type", code, _FLOATS)
    return read_dtype(code)


@operator("RandomUniform")
def random_uniform(*, shape: Sequence[Dim], dtype: int, low: float, high: float, seed: float | None = None) -> Tensor:
    """With a seed, every run gives the same numbers at any thread count, though not another runtime's numbers, and
    each trip of a loop gets its own. Without one, runs differ. So it is for every random operator.
    """
    type = _float_type(dtype)
    return (_uniform(_make_key(seed), shape, type) * (high - low) + low).cast(type)


@operator("RandomNormal")
def random_normal(*, shape: Sequence[Dim], dtype: int, mean: float, scale: float, seed: float | None = None) -> Tensor:
    type, key = _float_type(dtype), _make_key(seed)
    # The Box-Muller transform.
    first, second = (_uniform(_hash(key, key.like(draw)), shape, F64 if type is F64 else F32) for draw in (0, 1))
    return (sqrt(log(1 - first) * -2) * (second * math.tau).apply("cos") * scale + mean).cast(type)


@operator("RandomUniformLike", widens=False)
def random_uniform_like(
    x: Tensor, *, low: float, high: float, dtype: int | None = None, seed: float | None = None
) -> Tensor:
    return random_uniform(shape=x.shape, dtype=dtype or x.dtype.onnx, low=low, high=high, seed=seed)


@operator("RandomNormalLike", widens=False)
def random_normal_like(
    x: Tensor, *, mean: float, scale: float, dtype: int | None = None, seed: float | None = None
) -> Tensor:
    return random_normal(shape=x.shape, dtype=dtype or x.dtype.onnx, mean=mean, scale=scale, seed=seed)


@operator("Bernoulli", widens=False)
def bernoulli(probability: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    chance = widen(probability)
    drawn = _uniform(_make_key(seed), chance.shape, chance.dtype) < chance
    return convert(drawn, read_dtype(dtype or probability.dtype.onnx))


@operator("Multinomial")
def multinomial(logits: Tensor, *, dtype: int, sample_size: int, seed: float | None = None) -> Tensor:
    check_choice("dtype", dtype, (INT32.onnx, INT64.onnx))
    check_rank(logits, 2)
    batch, classes = logits.shape
    require(dims.less(0, classes), "there must be a class to choose, but the input has the shape ", logits.shape)
    totals = cumulative("add", exp(logits - logits.max(1, keepdims=True)).cast(F64), 1)
    targets = _uniform(_make_key(seed), (batch, sample_size), F64) * totals.slice(1, classes - 1, 1)

    def bisect(build: Builder, sample: Register, totals: Buffer, targets: Buffer, chosen: Buffer) -> None:
        low, high = build.variable(0), build.variable(classes - 1)
        with build.repeat_while(lambda: low.value < high.value):
            middle = low.value + high.value >> 1
            is_within = targets[sample] < totals[sample / sample_size, middle]
            low.value, high.value = is_within.select(low.value, middle + 1), is_within.select(middle, high.value)
        chosen[sample] = low.value

    return kernel(bisect, [totals, targets], [(read_dtype(dtype), targets.shape)], tasks=targets.count, cost=100)[0]


@operator("Dropout", widens=False)
def dropout(
    x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, *, node: Node, seed: int | None = None
) -> list[Tensor]:
    """It drops only with `training_mode`, and so never before opset 12. A ratio outside [0, 1) is then an error.
    Outside loops, a seed gives the same mask as in ONNX's reference.
    """

    def drop() -> list[Tensor]:
        data = widen(x)
        share = data.like(0.5) if ratio is None else ratio.scalar().cast(data.dtype)
        require(((share >= 0) & (share < 1)).dim(), "the ratio must be at least 0 and below 1", code="bad-operand")
        if seed is not None and 0 <= seed < 2**32 and not active_graph().trips:
            mask = twisted_uniform(seed, x.shape) >= share.cast(F64)
        else:
            mask = _uniform(_make_key(seed), x.shape, data.dtype) >= share
        return [convert(where(mask, data * (1 / (1 - share)), 0), x.dtype), mask]

    y, mask = branch(0 if training is None else training.dim(), drop, lambda: [x, full(x.shape, True, BOOL)])
    return [y, mask if node.opset >= 10 else mask.cast(x.dtype)]
