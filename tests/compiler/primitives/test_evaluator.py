"""Folding and compiled code must agree, or a model's answer would depend on which of its inputs are constants."""

import numpy as np
import pytest
from tests.compiler.primitives.harness import compile_primitives, fold_primitives
from tests.support.compiling import assert_outputs
from tests.support.models import random_array

from tensorkiln.ir.types import BOOL, F16, F32, F64, INT4, INT8, INT32, INT64, UINT8, UINT64, dtype_of
from tensorkiln.primitives import arange, concat, conv, matmul, scatter, take, where, windows
from tensorkiln.primitives.elementwise import ELEMENTWISE


def assert_agree(function, inputs, **options):
    assert_outputs(
        compile_primitives(function, inputs, **options).run(inputs), fold_primitives(function, inputs), rtol=1e-5
    )


def edge_values(dtype):
    if dtype.is_float:
        return np.array([0, -0.0, 0.5, -1.5, 2.5, 1, -1, 3, 20, np.inf, -np.inf, np.nan], dtype.numpy)
    edges = [0, 1, 2, 7, dtype.bits - 1, dtype.bits, dtype.highest, dtype.lowest, -1, -7]
    return np.array([edge for edge in edges if dtype.lowest <= edge <= dtype.highest], dtype.numpy)


@pytest.mark.parametrize("dtype", [F32, F64, INT8, UINT8, INT32, INT64, UINT64, BOOL], ids=str)
def test_elementwise_primitives_on_every_pair_of_edge_values(dtype):
    left, right = (np.ascontiguousarray(grid).ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    rows = [(name[3:], row.arity) for name, row in ELEMENTWISE.items() if dtype.kind in row.kinds]
    # Those that are rough on purpose are held to their own bounds.
    rows = [(name, arity) for name, arity in rows if not name.startswith("rough_")]

    def every_primitive(x, y):
        return [
            (-abs(x) if name in ("quick_exp", "lifted_exp") else x).apply(name, *[y] * (arity - 1))
            for name, arity in rows
        ]

    assert_agree(every_primitive, [left, right])


def test_casts_between_every_pair_of_types():
    dtypes = [BOOL, INT4, INT8, UINT8, INT32, INT64, F16, F32, F64]
    inputs = [
        np.array([0, 1, -3, 5.5, -2.5, 7]).astype(np.int64 if dtype is UINT8 else float).astype(dtype.numpy)
        for dtype in dtypes
    ]
    assert [dtype_of(x.dtype) for x in inputs] == dtypes
    assert_agree(lambda *tensors: [x.cast(dtype) for x in tensors for dtype in dtypes], inputs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_movement_reductions_and_products(dynamic):
    def function(x, indices):
        image = x.conform((2, 5, 6, 7))
        options = {"strides": (2, 1), "dilations": (1, 2), "before": (1, 0), "after": (0, 2)}
        return [
            x.transpose((3, 0, 2, 1)).slice(0, 5, 3, -2),
            x.pad((0, -1, 2, 3), (1, 2, -3, 0), 9),
            concat([x, x * 2, x.slice(2, 1, 2)], 2),
            take(x, indices, 3) + take(x.move_axis(1, 3).reshape((2, 5, 7, 6)), indices, 2).sum(),
            scatter(x, x * 3, lambda at: (at[0], at[1], at[2] - 1, arange(x.shape[3]) / 2), "add"),
            *(x.reduce(combine, axes) for combine in ("add", "max", "max_size") for axes in (0, (1, 3), (2, 3), None)),
            where(x < 0, x, x.max(1, keepdims=True)),
            windows(image, (2, 3), (2, 1), (1, 2)).min((3, 4)),
            matmul(x, x.move_axis(-1, -2)),
            conv(image, image.slice(2, 0, 2).slice(3, 0, 3), **options),
        ]

    assert_agree(function, [random_array(2, 5, 6, 7), np.array([6, 0, 3, 3], np.int64)], dynamic=dynamic)


def test_the_largest_size_along_an_axis_of_one_element_is_its_size():
    x = np.float32([[-3], [2]])
    (actual,) = compile_primitives(lambda x: [x.reduce("max_size", 1)], [x]).run([x])
    np.testing.assert_array_equal(actual, [3, 2])


def test_the_rough_exponential_keeps_its_bound_and_its_zeros():
    x = np.concatenate([np.linspace(-103, 0, 4000), [-200, -np.inf]], dtype=np.float32)
    (actual,) = compile_primitives(lambda x: [x.apply("rough_lifted_exp")], [x]).run([x])
    np.testing.assert_allclose(actual, np.exp(np.float64(x)) * 2.0**64 * (x > -104), rtol=2e-4)
    x = np.concatenate([np.linspace(-68, 88, 4000), [-70, -np.inf]], dtype=np.float32)
    (actual,) = compile_primitives(lambda x: [x.apply("rough_exp")], [x]).run([x])
    np.testing.assert_allclose(actual, np.exp(np.float64(x)) * (x > -69), rtol=2e-4)
