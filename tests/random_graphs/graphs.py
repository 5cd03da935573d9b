"""A random graph is an opening and some moves. Most openings are a bare input; the others are what few graphs would
come to by chance: the shapes and patterns for which the compiler has kernels of their own.
"""

import contextlib
import math
import random

import numpy as np
from tests.random_graphs.draft import Draft, RefusedError
from tests.random_graphs.edges import at_an_edge, blemished_image, steady_until_compared
from tests.random_graphs.moves import MOVES, attend
from tests.random_graphs.operands import LARGE, SMALL, any_size, any_window, varying, weights_of

_MAX_INPUT_ELEMENTS = 30_000


def random_graph(seed):
    """The model, and its inputs and expected outputs as `Value`s."""
    choices = random.Random(seed)
    draft = Draft(choices, choices.choice((1, 1, 3)))
    while not draft.values:
        with contextlib.suppress(RefusedError):
            choices.choices(list(_OPENINGS), list(_OPENINGS.values()))[0](draft)
    wanted = choices.randint(3, 12)
    for move in choices.choices(list(MOVES), list(MOVES.values()), k=40):
        if len(draft.values) <= wanted:
            with contextlib.suppress(RefusedError):
                move(draft)
    return draft.finish()


def _bare_input(d):
    rank = d.random.choice((1, 2, 2, 3, 3, 4, 4, 4, 5))
    shape = [any_size(d, large=0.7 if axis == 1 else 1.2 / rank, may_vary=axis != 1) for axis in range(rank)]
    while math.prod(int(np.max(size)) for size in shape) > _MAX_INPUT_ELEMENTS:
        shape[d.random.randrange(rank)] = d.random.choice(SMALL)
    d.values.append(d.fresh(shape, constant=0))


def _image(d, channels, least, most, dtype=np.float32, **bounds):
    sizes = [varying(d, lambda: d.random.randint(least, most)) for _ in "hw"]
    return d.fresh([d.random.choice((1, 1, 2)), channels, *sizes], dtype, constant=0, **bounds)


def _convolve(d, x, width, taps, group=1, **attributes):
    shape = [width, x.shape[1] // group, taps, taps]
    weights = weights_of(d, shape, math.prod(shape[1:]), x.dtype, constant=1)
    return d.add("Conv", x, weights, d.fresh([width]), group=group, rounds=True, **attributes)


def _three_by_threes(d):
    x = _image(d, d.random.choice(LARGE[2:10]), 5, 30)
    for width in d.random.sample(LARGE[2:10], 2):
        x = _convolve(d, x, width, 3, pads=[d.random.randint(0, 1)] * 4)


def _large_three_by_three(d):
    x = d.fresh([1, d.random.choice((24, 31, 33)), *(4 * d.random.randint(15, 19) for _ in "hw")], constant=0)
    d.add("Relu", _convolve(d, x, d.random.choice((33, 47)), 3, pads=[1] * 4))
    _hide_intermediates(d)


def _hide_intermediates(d):
    """A chain is run a tile at a time only if nothing else reads what passes along it."""
    del d.values[:-1]


def _bottleneck(d):
    x, width = _image(d, d.random.choice(SMALL), 50, 75), d.random.choice((24, 33, 47))
    x = d.add("Relu", _convolve(d, x, width, 1))
    x = d.add("Relu", _convolve(d, x, width, 3, width, pads=[1] * 4, strides=[d.random.randint(1, 2)] * 2))
    _convolve(d, x, d.random.choice(SMALL), 1)
    _hide_intermediates(d)


def _rectified_block(d):
    """A residual block. Its biases silence some channels altogether, as training does."""
    x = _image(d, d.random.choice((32, 48, 64, 96)), 1, 20)
    inner = d.add("Relu", d.add("Add", x, d.fresh([x.shape[1], 1, 1], low=-6, high=2, constant=1)))
    taps, stride = d.random.choice(((1, 1), (1, 2), (3, 2)))
    shortcut = _convolve(d, inner, d.random.choice(LARGE), 1, strides=[stride] * 2)
    deep = _convolve(d, inner, shortcut.shape[1], taps, pads=[taps // 2] * 4, strides=[stride] * 2)
    d.add("Add", shortcut, deep, rounds=True)
    _hide_intermediates(d)


def _pooled_convolution(d):
    x = d.fresh([1, d.random.choice((1, 3, 17)), *(4 * d.random.randint(16, 19) for _ in "hw")], constant=0)
    x = d.add("Relu", _convolve(d, x, d.random.choice((33, 47)), 3, pads=[1] * 4))
    window = [d.random.choice((2, 4)) for _ in "hw"]
    d.add(d.random.choice(("MaxPool", "AveragePool")), x, kernel_shape=window, strides=window, rounds=True)
    _hide_intermediates(d)


def _long_attention(d):
    length = varying(d, lambda: d.random.randint(260, 400))
    d.values.append(d.fresh([d.random.randint(1, 3), length, d.random.choice(SMALL)], constant=0))
    attend(d)
    _hide_intermediates(d)


def _quantised(d):
    """Integer operators, or float ones between DequantizeLinear nodes. Small weights allow an instruction more."""
    dtype, low = d.random.choice(((np.uint8, 0), (np.int8, -128)))
    depth, width, bound = d.random.choice(SMALL + LARGE), d.random.choice(SMALL + LARGE), d.random.choice((60, 128))
    if d.chance(0.5):
        op, window = "Conv", any_window(d, _image(d, depth, 1, 1), (1, 2))
        x, shape = _image(d, depth, 7, 20, dtype, low=low, high=low + 256), [width, depth, *window["kernel_shape"]]
    else:
        op, window, shape = "MatMul", {}, [depth, width]
        x = d.fresh([any_size(d, 0.1), any_size(d, 0.9), depth], dtype, low=low, high=low + 256, constant=0)
    operands = x, d.fresh(shape, np.int8, low=-bound, high=bound, constant=0.8)
    zeros = d.fresh([], dtype, low=low, high=low + 256), d.given(d.random.choice((0, 0, 3)), np.int8)
    if d.chance(0.5):
        d.add(f"{op}Integer", *operands, *zeros, **window)
        return
    scale = d.given(2**-7, np.float32)
    reals = [d.add("DequantizeLinear", y, scale, zero) for y, zero in zip(operands, zeros, strict=True)]
    d.add(op, *reals, **window, rounds=True)


def _three_by_three_of_bytes(d):
    (dtype, low), depth = d.random.choice(((np.uint8, 0), (np.int8, -128))), d.random.choice((48, 50, 64, 66))
    x, bound = _image(d, depth, 11, 22, dtype, low=low, high=low + 256), d.random.choice((20, 128))
    weights = d.fresh([d.random.choice(LARGE[8:12]), depth, 3, 3], np.int8, low=-bound, high=bound, constant=1)
    d.add("ConvInteger", x, weights, d.fresh([], dtype, low=low, high=low + 256), pads=[d.random.randint(0, 1)] * 4)


_OPENINGS = {
    **{_bare_input: 20, _three_by_threes: 1.5, _bottleneck: 1, _long_attention: 1},
    **{_quantised: 3, _three_by_three_of_bytes: 0.4, _large_three_by_three: 0.2},
    **{_rectified_block: 2, _pooled_convolution: 0.4},
    **{at_an_edge: 10, steady_until_compared: 3, blemished_image: 1.5},
}
