"""Operators that prepare numeric features."""

from __future__ import annotations

import math

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import F32, F64, INT64
from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.comparisons import is_nan
from tensorkiln.operators.ml.attributes import as_array, as_rows, check_length, ml_operator, one_of, table
from tensorkiln.primitives import Tensor, check_indices, concat, require, sqrt, take, where


def _per_feature(name: str, values: Array, x: Tensor) -> Tensor:
    """One value for all features, or one for each."""
    if len(values) == 1:
        return table(values.reshape(()), x.dtype)
    require(int(x.rank > 0), f"'{name}' has {len(values)} entries, but the input is a scalar")
    require(dims.equal(x.shape[-1], len(values)), f"'{name}' has {len(values)} entries, but the input is ", x.shape)
    return table(values, x.dtype)


@ml_operator("ArrayFeatureExtractor")
def extract_features(x: Tensor, indices: Tensor) -> Tensor:
    """The indices are read as one list, and a vector gives a batch of one."""
    listed = check_indices(indices.reshape([indices.count]), x.shape[x.axis(-1)])
    return take(x.unsqueeze(0) if x.rank == 1 else x, listed, -1)


@ml_operator("Binarizer")
def binarise(x: Tensor, *, threshold: float) -> Tensor:
    return ((x if x.dtype.is_float else x.cast(F64)) > threshold).cast(x.dtype)


@ml_operator("FeatureVectorizer")
def join_features(*parts: Tensor, inputdimensions: tuple[int, ...] = ()) -> Tensor:
    """An input is cut, or padded with zeros, to its stated size."""
    rows = [as_rows(x if x.rank < 3 else x.reshape([x.shape[0], dims.product(x.shape[1:])])).cast(F32) for x in parts]
    sizes = check_length("inputdimensions", as_array(inputdimensions), 0, len(parts)).tolist() or [
        x.shape[1] for x in rows
    ]
    return concat([x.pad([0, 0], [0, size - x.shape[1]]) for x, size in zip(rows, sizes, strict=True)], 1)


@ml_operator("Imputer")
def impute(
    x: Tensor,
    *,
    imputed_value_floats: tuple[float, ...] = (),
    imputed_value_int64s: tuple[int, ...] = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Tensor:
    if x.dtype.is_float:
        imputed = one_of(imputed_value_floats=imputed_value_floats)
        is_missing = is_nan(x) if math.isnan(replaced_value_float) else x.equal(replaced_value_float)
    else:
        imputed, is_missing = (
            one_of(imputed_value_int64s=imputed_value_int64s),
            x.cast(INT64).equal(replaced_value_int64),
        )
    return where(is_missing, _per_feature("imputed_value", imputed, x), x)


@ml_operator("Normalizer")
def normalise_rows(x: Tensor, *, norm: str) -> Tensor:
    check_choice("norm", norm, ("MAX", "L1", "L2"))
    x = x.cast(F32)
    if norm == "L2":
        divisor = sqrt((x * x).sum(-1, keepdims=True))
    else:
        divisor = x.max(-1, keepdims=True) if norm == "MAX" else abs(x).sum(-1, keepdims=True)
    return x / where(divisor.equal(0), 1, divisor)


@ml_operator("Scaler")
def scale_features(x: Tensor, *, offset: tuple[float, ...] = (0.0,), scale: tuple[float, ...] = (1.0,)) -> Tensor:
    x = x if x.dtype is F64 else x.cast(F32)
    return ((x - _per_feature("offset", as_array(offset), x)) * _per_feature("scale", as_array(scale), x)).cast(F32)
