"""Rotary position embeddings."""

from __future__ import annotations

from tensorkiln.ir import dims
from tensorkiln.maths.attention import merge_heads, split_heads
from tensorkiln.maths.checks import check_rank
from tensorkiln.operators.registry import operator
from tensorkiln.primitives import Tensor, check_indices, concat, require, stack, take


def rotate(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None, interleaved: int) -> Tensor:
    """Turns as many pairs of each head as the tables have columns. `x` is (batch, heads, positions, size)."""
    check_rank(cos, 3 if positions is None else 2, "cos_cache")
    sin = sin.conform(cos.shape, "sin_cache")
    if positions is not None:
        positions = check_indices(positions, cos.shape[0], "the position")
        cos, sin = take(cos, positions, 0), take(sin, positions, 0)
    batch, heads, length, size = x.shape
    pairs = cos.shape[-1]
    require(dims.at_most(2 * pairs, size), "the caches turn ", pairs, " pairs, but a head has size ", size)
    cos, sin = (table.broadcast_to((batch, length, pairs)).unsqueeze(1) for table in (cos, sin))
    step, partner = (2, 1) if interleaved else (1, pairs)
    real, imaginary = x.slice(3, 0, pairs, step), x.slice(3, partner, pairs, step)
    turned = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    if interleaved:
        turned = [stack(turned, -1).reshape((batch, heads, length, 2 * pairs))]
    return concat([*turned, x.slice(3, 2 * pairs, size - 2 * pairs)], 3).conform(x.shape)


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Tensor:
    heads = x if x.rank == 4 else split_heads(x, num_heads, "the input")
    cos = cos.conform((*cos.shape[:-1], (rotary_embedding_dim or heads.shape[3]) // 2), "cos_cache")
    y = rotate(heads, cos, sin, positions, interleaved)
    return y if x.rank == 4 else merge_heads(y)
