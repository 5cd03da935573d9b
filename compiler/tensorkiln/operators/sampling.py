"""Random operators."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.frontends.onnx.types import read_dtype
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import BF16, BOOL, F16, F32, F64, INT32, INT64, DType
from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.draws import choose_classes, drop_out, make_key, normal, uniform
from tensorkiln.maths.working_types import widen
from tensorkiln.operators.casts import convert
from tensorkiln.operators.registry import Node, operator
from tensorkiln.operators.twister import twisted_uniform
from tensorkiln.primitives import Tensor, branch, full
from tensorkiln.primitives.graph import active_graph

_FLOATS = tuple(dtype.onnx for dtype in (F32, F16, F64, BF16))


def _float_type(code: int) -> DType:
    check_choice("the result's type", code, _FLOATS)
    return read_dtype(code)


@operator("RandomUniform")
def random_uniform(*, shape: Sequence[Dim], dtype: int, low: float, high: float, seed: float | None = None) -> Tensor:
    """With a seed, every run gives the same numbers at any thread count, though not another runtime's numbers, and
    each trip of a loop gets its own. Without one, runs differ. So it is for every random operator.
    """
    type = _float_type(dtype)
    return (uniform(make_key(seed), shape, type) * (high - low) + low).cast(type)


@operator("RandomNormal")
def random_normal(*, shape: Sequence[Dim], dtype: int, mean: float, scale: float, seed: float | None = None) -> Tensor:
    type = _float_type(dtype)
    return (normal(make_key(seed), shape, type) * scale + mean).cast(type)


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
    drawn = uniform(make_key(seed), chance.shape, chance.dtype) < chance
    return convert(drawn, read_dtype(dtype or probability.dtype.onnx))


@operator("Multinomial")
def multinomial(logits: Tensor, *, dtype: int, sample_size: int, seed: float | None = None) -> Tensor:
    check_choice("dtype", dtype, (INT32.onnx, INT64.onnx))
    return choose_classes(logits, sample_size, read_dtype(dtype), seed)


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
        if seed is not None and 0 <= seed < 2**32 and not active_graph().trips:
            noise = twisted_uniform(seed, x.shape)
        else:
            noise = uniform(make_key(seed), x.shape, data.dtype)
        y, mask = drop_out(data, share, noise)
        return [convert(y, x.dtype), mask]

    y, mask = branch(0 if training is None else training.dim(), drop, lambda: [x, full(x.shape, True, BOOL)])
    return [y, mask if node.opset >= 10 else mask.cast(x.dtype)]
