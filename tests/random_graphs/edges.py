"""Openings in which a last bit decides: exact data goes through a product into a comparison, a rounding or a root.

Sums of small whole numbers are exact in any order, and each step after them has one correctly rounded answer. So the
oracles give the only right result, bit for bit.
"""

import math

import numpy as np
from onnx import TensorProto
from tests.random_graphs.operands import LARGE, SMALL, any_size, varying, weights_of

# Their reciprocals are not exact.
_AWKWARD = (3, 6, 7, 9, 41, 49, 121, 255, 0.1, 0.3)


def at_an_edge(d):
    with d.all_or_nothing():
        x = d.random.choice((_by_a_matrix, _by_a_matrix, _by_a_stencil, _by_a_stencil, _of_bytes, _summed))(d)
        for _ in range(d.random.randint(0, 3)):
            x = _step(d, x)
        # What only moves a value hides nothing of it.
        if d.chance(0.2):
            x = _add(d, "Transpose", x)
        for _ in range(d.random.randint(1, 2)):
            _decide(d, x)


def steady_until_compared(d):
    """Any data and any weights. The levels of optimisation must still agree on what is compared."""
    with d.all_or_nothing():
        if d.chance(0.5):
            x = d.fresh([any_size(d), depth := d.random.choice(SMALL + LARGE)], constant=0)
            weights = weights_of(d, [depth, d.random.choice(LARGE)], depth, x.dtype, constant=1)
            x = d.add("MatMul", x, weights, rounds=True, is_steady=True)
        else:
            x = _convolved(d, d.fresh(_image_shape(d), constant=0), is_steady=True)
        for op in d.random.choices(("Add", "Mul", "Div", "Sigmoid", "Gelu", "Relu"), k=d.random.randint(1, 4)):
            others = [d.given(d.random.choice(_AWKWARD[:4]), x.dtype)] * (op in ("Add", "Mul", "Div"))
            x = d.add(op, x, *others, rounds=True, is_steady=True)
        # Shown as an output it would be left alone anyway, so it is read through a product that keeps every bit.
        identity = d.given(np.eye(x.shape[-1]), x.dtype, constant=0) if isinstance(x.shape[-1], int) else None
        d.shown.append(d.add("MatMul", x, identity, rounds=True, is_steady=True) if identity else x)
        # A comparison of which only the shape is used is dropped, and asks nothing of its operand.
        d.shown.append(d.add("Less", x, d.given(1e4, x.dtype)))
        del d.values[: -2 if identity else 0]


def blemished_image(d):
    """Trained weights, over an image with holes and blank regions."""
    with d.all_or_nothing():
        x = d.fresh(_image_shape(d), constant=0, shaped=lambda image: _with_holes(d, _with_blanks(d, image)))
        _convolved(d, x, may_be_nan=True)


def _image_shape(d):
    sides = [varying(d, lambda: d.random.choice((d.random.randint(5, 30), d.random.randint(50, 66)))) for _ in "hw"]
    return [1, d.random.choice((24, 32, 33, 47, 64)), *sides]


def _convolved(d, x, **notes):
    weights = weights_of(d, [d.random.choice((24, 33, 64)), x.shape[1], 3, 3], 9 * x.shape[1], x.dtype, constant=1)
    return d.add("Conv", x, weights, pads=[d.random.randint(0, 1)] * 4, rounds=True, **notes)


def _with_blanks(d, array):
    """A box of zeros, along the last two axes."""
    if array.ndim > 1 and array.size:
        starts = [d.random.randrange(size) for size in array.shape[-2:]]
        array[(..., *(slice(start, start + d.random.randint(3, 20)) for start in starts))] = 0
    return array


def _with_holes(d, array, fillings=(np.nan, np.inf, -np.inf)):
    for _ in range(d.random.randint(1, 3) if array.size else 0):
        array.flat[d.random.randrange(array.size)] = d.random.choice(fillings)
    return array


def _exact_data(d, shape):
    """Small whole numbers, or a mask. Some are multiples of what they will be divided by."""
    high, factor = d.random.choice(((2, 1), (2, 1), (1.1, 1), (5, 1), (4, 3), (3, 7), (3, 41)))
    low, has_blanks, has_holes = d.random.choice((0, 0, -high)), d.chance(0.6), d.chance(0.25)

    def shaped(array):
        array = np.floor(array) * factor
        array = _with_blanks(d, array) if has_blanks else array
        return _with_holes(d, array, [np.nan]) if has_holes else array

    return d.fresh(shape, low=low, high=high, constant=0, shaped=shaped)


def _whole_weights(d, shape, depth):
    """All ones, or a few of them with either sign."""
    if d.chance(0.4):
        return d.given(np.ones(shape), np.float32)
    rarity = max(depth / 4, 1)
    return d.fresh(
        shape, low=-rarity, high=rarity, constant=0.9, shaped=lambda array: np.sign(array) * (abs(array) < 1)
    )


def _add(d, op, *operands, **attributes):
    return d.add(op, *operands, may_be_nan=True, **attributes)


def _by_a_matrix(d):
    depth, width = d.random.choice(SMALL + LARGE), d.random.choice(SMALL + LARGE)
    weights = d.given(np.eye(depth), np.float32) if d.chance(0.5) else _whole_weights(d, [depth, width], depth)
    return _add(d, "MatMul", _exact_data(d, [any_size(d), depth]), weights)


def _by_a_stencil(d):
    taps = d.random.choice((3, 3, 3, 5, 11))
    shape = _image_shape(d) if taps == 3 else [1, d.random.choice((1, 2)), *(d.random.randint(11, 30) for _ in "hw")]
    width = d.random.choice((24, 33, 64) if taps == 3 else (1, 17))
    weights = _whole_weights(d, [width, shape[1], taps, taps], shape[1] * taps * taps)
    return _add(d, "Conv", _exact_data(d, shape), weights, pads=[d.random.choice((0, taps // 2))] * 4)


def _of_bytes(d):
    """Each sum has one term, whose factors' scales are not exact."""
    depth, scales = d.random.choice(LARGE), [d.given(1 / d.random.choice(_AWKWARD[:8]), np.float32) for _ in "xw"]
    x = d.fresh([any_size(d), depth], np.uint8, low=0, high=256, constant=0)
    weights = d.given(np.eye(depth) * d.random.choice((3, 41, 127)), np.int8)
    return _add(d, "MatMul", *(_add(d, "DequantizeLinear", *pair) for pair in zip((x, weights), scales, strict=True)))


def _summed(d):
    x = _by_a_matrix(d)
    return _add(d, "ReduceSum", x, d.given([-1], np.int64))


def _step(d, x):
    def number(*choices):
        return d.given(d.random.choice(choices), np.float32, constant=0.8)

    match d.random.choice(("Div", "Div", "Mul", "Add", "shifted", "by its largest", "Abs")):
        case "Abs":
            return _add(d, "Abs", x)
        case "Add":
            return _add(d, "Add", x, number(-3, -1, -0.3, 1, 3))
        case "shifted":
            bound = d.random.choice((1, 3, 7))
            held = _add(d, "Clip", x, number(-bound), number(bound))
            return _add(d, "Div", _add(d, "Add", held, number(bound)), number(2 * bound))
        case "by its largest" if x.is_finite and all(math.prod(sample.shape) for sample in x.samples):
            share = _add(d, "Div", x, _add(d, "ReduceMax", x, d.given([-1], np.int64)))
            return _add(d, "Mul", share, number(255))
        case op:
            return _add(d, "Mul" if op == "Mul" else "Div", x, number(*_AWKWARD))


def _decide(d, x):
    op = d.random.choice(("Equal", "Greater", "LessOrEqual", "Floor", "Ceil", "Round", "Sqrt", "Sqrt", "Cast", "Sign"))
    if op in ("Equal", "Greater", "LessOrEqual"):
        # A number that it does hold, so that there are ties.
        held = [sample[np.isfinite(sample)] for sample in x.samples]
        tie = held[0][d.random.randrange(held[0].size)] if held[0].size and d.chance(0.6) else 0
        _add(d, op, x, d.given(tie, np.float32))
    elif op == "Cast" and x.is_finite:
        _add(d, "Cast", x, to=TensorProto.INT32)
    else:
        _add(d, "Floor" if op == "Cast" else op, x)
