"""Draws sizes, operands and attributes for a draft `d`."""

import math

import numpy as np
from tests.random_graphs.draft import RefusedError

# Around the widths of vectors, tiles and panels.
SMALL = (1, 1, 2, 3, 3, 4, 5, 7, 8, 9)
LARGE = (13, 15, 16, 17, 24, 31, 32, 33, 47, 64, 65, 100, 129)


def any_size(d, large=0.5, may_vary=True):
    def one():
        return 0 if d.chance(0.025) else d.random.choice(LARGE if d.chance(large) else SMALL)

    return varying(d, one, 0.7 if may_vary else 0.1)


def varying(d, draw, probability=0.5):
    """A size that may differ from sample to sample."""
    return tuple(draw() for _ in range(d.sample_count)) if d.sample_count > 1 and d.chance(probability) else draw()


def any_real(d, least_rank=0, most_rank=5):
    return d.pick(lambda x: x.dtype.kind == "f" and least_rank <= x.rank <= most_rank)


def any_number(d, least_rank=0):
    return d.pick(lambda x: x.dtype.kind != "b" and x.rank >= least_rank)


def any_ranked(d):
    return d.pick(lambda x: x.rank > 0)


def any_axis(d, x):
    return d.random.randrange(-x.rank, x.rank)


def fixed(size):
    if not isinstance(size, int) or size == 0:
        raise RefusedError
    return size


def integers(d, numbers):
    return d.given(numbers, np.int64, constant=0.85)


def partner(d, x, *, exact=False):
    """Something that broadcasts with `x`: a value of the graph, or a new one that is 1 along some axes."""
    if d.chance(0.5):
        return d.pick(lambda y: y.dtype == x.dtype and y.is_exact >= exact and broadcasts(x, y))
    shape = [1 if d.chance(0.3) else size for size in x.shape[d.random.choice((0, 0, 1, x.rank)) :]]
    shape = [(*size[:-1], 1) if isinstance(size, tuple) and d.chance(0.2) else size for size in shape]
    return d.fresh(shape, x.dtype)


def broadcasts(x, y):
    return all(1 in pair or pair[0] == pair[1] for pair in zip(x.shape[::-1], y.shape[::-1], strict=False))


def weights_of(d, shape, depth, dtype, constant=0.8):
    bound = 2 / math.sqrt(max(np.max(depth), 1)) if dtype.kind == "f" else 4
    return d.fresh(shape, dtype, low=-bound, high=bound, constant=constant)


def any_window(d, x, dilations):
    space, is_plain = x.rank - 2, d.chance(0.5)
    window = [d.random.choice((1, 3, 3))] * space if is_plain else [d.random.randint(1, 4) for _ in range(space)]
    return {
        "kernel_shape": window,
        "pads": [size // 2 if is_plain else d.random.randrange(size) for size in window * 2],
        "strides": [d.random.choice((1, 1, 1, 2) if is_plain else (1, 2, 3)) for _ in window],
        "dilations": [1 if is_plain else d.random.choice(dilations) for _ in window],
    }
