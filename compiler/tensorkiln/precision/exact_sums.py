"""Linear algebra that gives the same bits with any BLAS, on any number of threads.

Those differ in the order of their sums, which does not matter where no sum is rounded. No part of a dot product exceeds
the product of its vectors' norms, so it is exact if each vector keeps half of a float's digits, counted from its norm.
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.ir.attributes import Array

# So many rows are taken one by one, after a single product has taken all the rows before them.
BATCH = 32


def shortened(columns: Array, most_norm: float | None = None) -> Array:
    """Rounds each column, so that its dot product with any other that is rounded so is exact."""
    norms = np.sqrt(np.square(columns).sum(0)) if most_norm is None else most_norm
    steps = np.ldexp(columns.dtype.type(1), np.frexp(norms)[1] - np.finfo(columns.dtype).nmant // 2)
    rounded: Array = np.rint(columns / steps) * steps
    return rounded


def cholesky(matrix: Array) -> Array:
    """The upper triangle U for which `U.T @ U` is this matrix of doubles, to about seven digits."""
    norms = np.sqrt(matrix.diagonal())
    scaled, upper = matrix / np.outer(norms, norms), np.zeros(matrix.shape)
    for start in range(0, len(matrix), BATCH):
        stop = min(start + BATCH, len(matrix))
        batch = scaled[start:stop, start:] - upper[:start, start:stop].T @ upper[:start, start:]
        for at, row in enumerate(range(start, stop)):
            left = batch[at, at:] - upper[start:row, row] @ upper[start:row, row:]
            upper[row, row:] = shortened(left / math.sqrt(left[0]), most_norm=1)
    factor: Array = upper * norms
    return factor
