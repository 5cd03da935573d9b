"""Einstein summation, as a chain of matrix products."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.maths.products import matrix_product
from tensorkiln.primitives import Tensor, require
from tensorkiln.primitives.sizes import fits

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
# What a size that is not yet known counts as, in choosing the order of the products.
_TYPICAL_SIZE = 64

# A label is a letter or, for an axis under the ellipsis, its position from the ellipsis's end: "-1", "-2"…
Labels = tuple[str, ...]


@dataclass(frozen=True)
class _Factor:
    """A tensor with a different label on each axis."""

    tensor: Tensor
    labels: Labels

    def summed_to(self, needed: Collection[str]) -> _Factor:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Factor(self.tensor.sum(axes), tuple(label for label in self.labels if label in needed))

    def arranged(self, *groups: Sequence[str]) -> Tensor:
        """The tensor with one axis for each group of labels."""
        sizes = dict(zip(self.labels, self.tensor.shape, strict=True))
        moved = self.tensor.transpose([self.labels.index(label) for group in groups for label in group])
        return moved.reshape([dims.product(sizes[label] for label in group) for group in groups])


def einsum(*operands: Tensor, equation: str) -> Tensor:
    """Axes of size 1 broadcast, as in NumPy. Of several operands, the pair with the smallest product goes first."""
    terms, output = _parse(equation, [x.rank for x in operands])
    sizes = _sizes_of_labels(operands, terms)
    factors = [_label(x, term, sizes) for x, term in zip(operands, terms, strict=True)]
    while len(factors) > 1:
        factors = _multiply_a_pair(factors, output, sizes)
    return factors[0].summed_to(output).arranged(*([label] for label in output))


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    def fault(problem: str) -> InvalidError:
        return InvalidError("bad-attribute", f"the equation '{equation}' {problem}")

    def expand(term: str, hidden: int) -> Labels:
        parts = _TERM.fullmatch(term)
        if parts is None:
            raise fault(f"has the term '{term}', which is not letters with at most one '...'")
        return (*parts[1], *map(str, range(-hidden, 0) if parts[2] else ()), *parts[3])

    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(ranks):
        raise fault(f"has {len(texts)} terms for {len(ranks)} operands")
    terms = [expand(text, rank - len(expand(text, 0))) for text, rank in zip(texts, ranks, strict=True)]
    for text, term, rank in zip(texts, terms, ranks, strict=True):
        if len(term) != rank:
            raise fault(f"has the term '{text}' for an operand of rank {rank}")
    uses = Counter(label for term in terms for label in term)
    single = "".join(sorted(label for label, count in uses.items() if count == 1 and label.isalpha()))
    output = expand(right if arrow else f"...{single}", sum(not label.isalpha() for label in uses))
    for label in output:
        if label not in uses or output.count(label) > 1:
            raise fault(f"has '{label}' {'twice in' if label in uses else 'only in'} its output")
    return terms, output


def _sizes_of_labels(operands: Sequence[Tensor], terms: Sequence[Labels]) -> dict[str, Dim]:
    axes = [axis for x, term in zip(operands, terms, strict=True) for axis in zip(term, x.shape, strict=True)]
    sizes: dict[str, Dim] = {}
    for label, size in axes:
        sizes[label] = dims.broadcast(sizes.get(label, 1), size)
    for label, size in axes:
        name = f"'{label}'" if label.isalpha() else "an axis of '...'"
        require(fits(size, sizes[label]), f"{name} stands for both ", sizes[label], " and ", size)
    return sizes


def _label(x: Tensor, term: Labels, sizes: Mapping[str, Dim]) -> _Factor:
    """`x` with each axis at its label's full size, and the diagonal taken where a label repeats."""
    labels = tuple(dict.fromkeys(term))
    whole = x.broadcast_to([sizes[label] for label in term])
    diagonal = whole.at([sizes[label] for label in labels], lambda at: [at[labels.index(label)] for label in term])
    return _Factor(diagonal, labels)


def _multiply_a_pair(factors: Sequence[_Factor], output: Labels, sizes: Mapping[str, Dim]) -> list[_Factor]:
    uses = Counter([*output, *(label for factor in factors for label in factor.labels)])

    def surviving(pair: tuple[int, int]) -> set[str]:
        inside = Counter(label for position in pair for label in factors[position].labels)
        return {label for label, count in inside.items() if uses[label] > count}

    def product_size(pair: tuple[int, int]) -> int:
        return math.prod(size if isinstance(size := sizes[label], int) else _TYPICAL_SIZE for label in surviving(pair))

    # Looking no further than a few neighbours keeps the search from growing with the cube of the operands.
    pairs = [(first, second) for second in range(min(len(factors), 8)) for first in range(second)]
    pair = min(pairs, key=product_size)
    product = _contract(factors[pair[0]], factors[pair[1]], surviving(pair), sizes)
    return [product, *(factor for position, factor in enumerate(factors) if position not in pair)]


def _contract(a: _Factor, b: _Factor, needed: set[str], sizes: Mapping[str, Dim]) -> _Factor:
    a, b = a.summed_to(needed | {*b.labels}), b.summed_to(needed | {*a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    batch_axes = [[label] for label in batch]
    left = a.arranged(*batch_axes, rows, inner)
    if not rows and not columns:
        product = (left * b.arranged(*batch_axes, columns, inner)).sum(-1)
    else:
        right = b.arranged(*batch_axes, inner, columns)
        product = matrix_product(left, right) if inner else left * right
    labels = (*batch, *rows, *columns)
    return _Factor(product.reshape([sizes[label] for label in labels]), labels)
