"""The ways in which a random graph grows. Each may try what does not fit: the draft refuses that.

Floats that have been rounded meet only smooth and well-conditioned operators, so that a tight tolerance holds.
"""

import math

import numpy as np
from onnx import TensorProto
from tests.random_graphs.operands import (
    LARGE,
    SMALL,
    any_axis,
    any_number,
    any_ranked,
    any_real,
    any_size,
    any_window,
    broadcasts,
    fixed,
    integers,
    partner,
    weights_of,
)

# onnx.reference pools one element at a time, in Python.
_MAX_POOLED = 2500
MOVES = {}


def _move(weight):
    def register(move):
        MOVES[move] = weight
        return move

    return register


@_move(8)
def activate(d):
    smooth = ("Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "HardSwish", "LeakyRelu", "Elu", "Softsign", "Mish", "Sin")
    op = d.random.choice(("Relu", "Relu", "Relu", "Abs", "Neg", *smooth))
    d.add(op, any_real(d), rounds=op in smooth)


@_move(1)
def of_positive(d):
    x = any_real(d)
    positive = d.add("Add", d.add("Abs", x), d.given(1, x.dtype), rounds=True)
    d.add(d.random.choice(("Log", "Sqrt", "Reciprocal")), positive, rounds=True)


@_move(10)
def combine(d):
    x, op = any_number(d), d.random.choice(("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"))
    d.add(op, *d.random.sample([x, partner(d, x)], 2), rounds=op not in ("Max", "Min"))


@_move(2)
def select(d):
    x = d.pick(lambda x: x.is_exact and x.dtype.kind != "b")
    condition = d.add(d.random.choice(("Less", "GreaterOrEqual", "Equal")), x, partner(d, x, exact=True))
    y = d.pick(lambda y: y.dtype.kind != "b" and broadcasts(y, condition))
    d.add("Where", condition, y, partner(d, y))


@_move(2)
def cast(d):
    x = d.pick(lambda x: x.is_exact)
    to = d.random.choice(("FLOAT", "FLOAT", "DOUBLE", "INT32", "INT64", "INT8", "FLOAT16", "BOOL"))
    y = d.add("Cast", x, to=getattr(TensorProto, to))
    if to in ("INT8", "FLOAT16"):
        d.values.remove(y)
        d.add("Cast", y, to=TensorProto.FLOAT)


@_move(6)
def reduce(d):
    x = any_number(d, 1)
    op = d.random.choice(("Sum", "Max", "Min", *(("Mean", "Mean", "L2", "LogSumExp") if x.dtype.kind == "f" else ())))
    axes = integers(d, d.random.sample(range(x.rank), d.random.randint(1, min(x.rank, 3))))
    d.add(f"Reduce{op}", x, axes, keepdims=int(d.chance(0.7)), rounds=op not in ("Max", "Min"))


@_move(2)
def rank_along(d):
    x = any_number(d, 1)
    axis = any_axis(d, x)
    leaders = [np.sort(sample, axis).take([-2, -1], axis, mode="wrap") for sample in x.samples if sample.size]
    if x.is_exact and d.chance(0.4):
        d.add("TopK", x, integers(d, [d.random.randint(1, 3)]), axis=axis, outputs=2)
    elif x.is_exact or all((np.diff(pair, axis=axis) > 20 * x.tolerance.atol).all() for pair in leaders):
        d.add("ArgMax", x, axis=axis, select_last_index=int(d.chance(0.5)))


@_move(1)
def accumulate(d):
    x = any_number(d, 1)
    d.add("CumSum", x, integers(d, any_axis(d, x)), reverse=int(d.chance(0.3)), rounds=True)


@_move(3)
def softmax(d):
    x = any_real(d, 1)
    d.add(d.random.choice(("Softmax", "LogSoftmax")), x, axis=-1 if d.chance(0.5) else any_axis(d, x), rounds=True)


@_move(4)
def normalise(d):
    x, op = any_real(d, 2), d.random.choice(("Layer", "Layer", "Batch", "Batch", "Instance"))
    shape = x.shape[-1:] if op == "Layer" else x.shape[1:2]
    operands = [d.fresh(shape, x.dtype, low=0.5, high=1.5, constant=0.9) for _ in range(4 if op == "Batch" else 2)]
    d.add(f"{op}Normalization", x, *operands, epsilon=0.25, rounds=True)


@_move(8)
def multiply(d):
    x = any_number(d, 1)
    depth, width = x.shape[-1], any_size(d, 0.7, may_vary=False)
    if x.rank == 2 and d.chance(0.4):
        weights = weights_of(d, [width, depth], depth, x.dtype)
        d.add("Gemm", x, weights, d.fresh([width], x.dtype), transB=1, alpha=d.random.choice((1.0, 0.5)), rounds=True)
    elif x.rank > 1 and d.chance(0.2):
        d.add("MatMul", weights_of(d, [width, x.shape[-2]], x.shape[-2], x.dtype), x, rounds=True)
    else:
        batch = x.shape[d.random.randint(0, x.rank) : -2]
        d.add("MatMul", x, weights_of(d, [*batch, depth, width], depth, x.dtype), rounds=True)


@_move(2)
def attend(d):
    x = any_real(d, 2)
    keys = d.pick(lambda y: y.dtype == x.dtype and y.shape == x.shape)
    columns = d.add("Transpose", keys, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = d.add("Mul", d.add("MatMul", x, columns, rounds=True), d.given(0.125, x.dtype), rounds=True)
    d.add("MatMul", d.add("Softmax", scores, rounds=True), keys, rounds=True)


@_move(14)
def convolve(d):
    x = any_real(d, 3)
    channels, window = fixed(x.shape[1]), any_window(d, x, (1, 1, 2))
    group = d.random.choice((1, 1, channels, channels, d.random.choice([n for n in (1, 2, 3, 4) if channels % n == 0])))
    width = group * d.random.choice(SMALL + LARGE if group == 1 else (1, 1, 1, 2) if group == channels else SMALL)
    shape = [width, channels // group, *window["kernel_shape"]]
    bias = [d.fresh([width], x.dtype, constant=0.9)] if d.chance(0.7) else []
    d.add("Conv", x, weights_of(d, shape, math.prod(shape[1:]), x.dtype), *bias, group=group, **window, rounds=True)


@_move(1)
def convolve_transposed(d):
    x = d.pick(lambda x: x.dtype.kind == "f" and 3 <= x.rank <= 4 and x.count <= _MAX_POOLED // 4)
    window, channels = any_window(d, x, (1,)), fixed(x.shape[1])
    weights = weights_of(d, [channels, d.random.choice(SMALL), *window["kernel_shape"]], channels, x.dtype)
    d.add("ConvTranspose", x, weights, **window, rounds=True)


@_move(4)
def pool(d):
    x = d.pick(lambda x: x.dtype.kind == "f" and x.rank >= 3 and x.count <= _MAX_POOLED)
    op = d.random.choice(("MaxPool", "MaxPool", "AveragePool", "GlobalAveragePool"))
    d.add(op, x, **({} if op.startswith("Global") else any_window(d, x, (1,))), rounds=op != "MaxPool")


@_move(5)
def transpose(d):
    x = d.pick(lambda x: x.rank > 1)
    d.add("Transpose", x, perm=d.random.sample(range(x.rank), x.rank))


@_move(5)
def reshape(d):
    """Splits an axis or joins two, with the sizes that vary read from the tensor, as exporters write it."""
    x = any_ranked(d)
    axis = d.random.randrange(x.rank)
    middle, end = ([-1], axis + 2) if d.chance(0.5) or x.rank == 5 else ([d.random.randint(1, 4), -1], axis + 1)
    if all(isinstance(size, int) for size in x.shape):
        d.add("Reshape", x, integers(d, [*x.shape[:axis], *middle, *x.shape[end:]]))
        return
    # Reshape refuses a varying size of 0 that has moved to another axis beside a -1.
    if any(0 in sample.shape[end:] for sample in x.samples):
        return
    count = len(d.values)
    parts = d.add("Shape", x, end=axis), d.given(middle, np.int64), d.add("Shape", x, start=end)
    shape = d.add("Concat", *parts, axis=0)
    del d.values[count:]
    d.add("Reshape", x, shape)


@_move(1)
def expand(d):
    x = d.pick(lambda x: x.rank < 5)
    if d.chance(0.5):
        d.add("Expand", x, integers(d, [d.random.choice(SMALL) if size == 1 else 1 for size in [1, *x.shape]]))
    else:
        d.add("Tile", x, integers(d, [d.random.choice((1, 1, 2, 3)) for _ in x.shape]))


@_move(4)
def cut(d):
    x = any_ranked(d)
    axis, step = any_axis(d, x), d.random.choice((1, 1, 1, 2, 3, -1, -2))
    ends = [d.random.choice((0, 0, 1, 2, -3)), d.random.choice((-1, 5, 2**62, 2**62))][:: 1 if step > 0 else -1]
    if d.chance(0.25):
        d.add("Split", x, axis=axis, num_outputs=2, outputs=2)
    else:
        d.add("Slice", x, *(integers(d, [number]) for number in (*ends, axis, step)))


@_move(4)
def concatenate(d):
    x = any_ranked(d)
    axis = d.random.randrange(x.rank)

    def joins(y):
        differing = {n for n, sizes in enumerate(zip(x.shape, y.shape, strict=False)) if sizes[0] != sizes[1]}
        return y.dtype == x.dtype and y.rank == x.rank and differing <= {axis}

    shape = [*x.shape[:axis], any_size(d, 0.2), *x.shape[axis + 1 :]]
    others = [d.pick(joins) if d.chance(0.7) else d.fresh(shape, x.dtype) for _ in range(d.random.randint(1, 2))]
    d.add("Concat", *d.random.sample([x, *others], len(others) + 1), axis=axis)


@_move(3)
def pad(d):
    x = any_ranked(d)
    amounts = integers(d, [d.random.choice((0, 0, 0, 1, 2)) for _ in range(2 * x.rank)])
    d.add("Pad", x, amounts, d.fresh([], x.dtype), mode=d.random.choice(("constant", "constant", "edge", "reflect")))


def _indices(d, x, axis, shape):
    least = fixed(int(np.min(x.shape[axis])))
    return d.fresh(shape, np.int64, low=-least, high=least)


@_move(3)
def gather(d):
    x = any_ranked(d)
    axis = d.random.randrange(x.rank)
    if d.chance(0.3):
        d.add("GatherElements", x, _indices(d, x, axis, x.shape), axis=axis)
    else:
        shape = [any_size(d, 0.2) for _ in range(d.random.randint(0, min(2, 6 - x.rank)))]
        d.add("Gather", x, _indices(d, x, axis, shape), axis=axis)


@_move(2)
def scatter(d):
    """Colliding updates are combined, so that their order does not matter."""
    x, reduction = any_number(d, 1), d.random.choice(("add", "max"))
    if d.chance(0.3) and x.count <= _MAX_POOLED:
        axis = d.random.randrange(x.rank)
        indices = _indices(d, x, axis, x.shape)
        d.add("ScatterElements", x, indices, d.fresh(x.shape, x.dtype), axis=axis, reduction=reduction, rounds=True)
    else:
        count = any_size(d, 0.1)
        updates = d.fresh([count, *x.shape[1:]], x.dtype)
        d.add("ScatterND", x, _indices(d, x, 0, [count, 1]), updates, reduction=reduction, rounds=True)
