"""Rotary position embeddings."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F64, INT64
from tensorkiln.maths import attention as stages
from tensorkiln.maths.checks import check_choice, check_rank, check_ranks
from tensorkiln.operators.attention.rotary import rotate
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.primitives import Tensor, arange, check_indices, constant, require, take

_LONGEST_WAVE = 10000


def rotate_from(x: Tensor, first: Dim, size: Dim) -> Tensor:
    """GPT-NeoX's rotation of `size` elements of each head, for tokens from the position `first` on."""
    rates = constant(_LONGEST_WAVE, F64).apply("pow", arange(size // 2).cast(F64) * -2 / size)
    angles = (arange(x.shape[2], axis=1, rank=3) + first).cast(F64) * rates
    return rotate(x, angles.apply("cos").cast(x.dtype), angles.apply("sin").cast(x.dtype), None, 0)


def _heads_and_tables(x: Tensor, cos: Tensor, sin: Tensor, num_heads: int, size: int) -> tuple[Tensor, Tensor, Tensor]:
    check_ranks(x, "the input", 3, 4)
    check_rank(cos, 2, "cos_cache")
    sin = sin.conform(cos.shape, "sin_cache")
    if x.rank == 3 and not num_heads:
        require(dims.less(0, cos.shape[1]), "cos_cache is empty")
    heads = x if x.rank == 4 else stages.split_heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]), "the input")
    if not size:
        return heads, cos, sin
    require(dims.at_most(size // 2, cos.shape[1]), "the caches have ", cos.shape[1], f" columns, and need {size // 2}")
    return heads, cos.slice(1, 0, size // 2), sin.slice(1, 0, size // 2)


@contributed(
    "RotaryEmbedding",
    "input:T position_ids:int64 cos_cache:T sin_cache:T -> output:T",
    hints={"scale": "float", "is_packed_batching": "int"},
)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """A scalar or a vector of one position gives that of the first token."""
    heads, cos, sin = _heads_and_tables(x, cos, sin, num_heads, rotary_embedding_dim)
    positions = positions.scalar() + arange(heads.shape[2]) if positions.rank < 2 else positions
    y = rotate(heads, cos, sin, positions, interleaved)
    return y if x.rank == 4 else stages.merge_heads(y)


@contributed(
    "MRotaryEmbedding",
    "input:T position_ids:int64 cos_cache:T sin_cache:T -> output:T",
    hints={"is_packed_batching": "int"},
)
def multimodal_rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Tensor:
    check_choice("mrope_layout", mrope_layout, (0, 1))
    if len(mrope_section) != 3 or min(mrope_section) < 0:
        raise InvalidError("bad-attribute", f"mrope_section must be three sizes, not {list(mrope_section)}")
    heads, cos, sin = _heads_and_tables(x, cos, sin, num_heads, rotary_embedding_dim)
    (batch, _, length, _), pairs = heads.shape, sum(mrope_section)
    require(dims.equal(cos.shape[1], pairs), f"mrope_section covers {pairs} pairs of ", cos.shape[1])
    positions = check_indices(positions.conform((3, batch, length), "position_ids"), cos.shape[0], "the position")
    pair = arange(pairs)
    if mrope_layout:
        turn = pair.apply("rem", 3)
        stream = turn * (pair / 3 < take(constant(list(mrope_section), INT64), turn, 0)).cast(INT64)
    else:
        stream = (pair >= mrope_section[0]).cast(INT64) + (pair >= sum(mrope_section[:2])).cast(INT64)
    rows = take(positions.move_axis(0, 2), stream, 2)
    cos, sin = (table.at(rows.shape, lambda index: (rows, index[2])) * scale for table in (cos, sin))
    y = rotate(heads, cos, sin, None, interleaved)
    return y if x.rank == 4 else stages.merge_heads(y)


@contributed("GemmaRotaryEmbedding", "emb:V q:T q_rot:T k:T k_rot:T -> output1:T output2:T")
def gemma_rotary_embedding(angles: Tensor, *halves: Tensor) -> list[Tensor]:
    check_rank(angles, 3, "emb")
    cos, sin = (angles.apply(wave).unsqueeze(1).cast(halves[0].dtype) for wave in ("cos", "sin"))
    return [x * cos + turned * sin for x, turned in (halves[:2], halves[2:])]
