"""Operations that keep a meaning which passes need. Each has a type rule, and a decomposition into primitives."""

from tensorkiln.composites.attention import attend, grouped_product
from tensorkiln.composites.cache import append, write_at
from tensorkiln.composites.definition import DECOMPOSITIONS
from tensorkiln.composites.normalisation import standardise
from tensorkiln.composites.quantisation import dequantise, quantise
from tensorkiln.composites.softmax import softmax

__all__ = [
    "DECOMPOSITIONS",
    "append",
    "attend",
    "dequantise",
    "grouped_product",
    "quantise",
    "softmax",
    "standardise",
    "write_at",
]
