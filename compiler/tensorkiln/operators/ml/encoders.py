"""Operators that turn categories and maps into numbers, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.types import F32, INT64, STRING, DType
from tensorkiln.maths.checks import check_choice
from tensorkiln.maths.selection.sorting import top_k
from tensorkiln.operators.casts import convert
from tensorkiln.operators.lookup import NOT_FOUND, find
from tensorkiln.operators.ml.attributes import as_array, as_rows, check_length, ml_operator, one_of, table
from tensorkiln.operators.structures.values import Map
from tensorkiln.primitives import Tensor, arange, full, require, scatter, take

_CAST_TYPES = {"TO_FLOAT": F32, "TO_INT64": INT64, "TO_STRING": STRING}


def _find(x: Tensor, keys: Array) -> Tensor:
    if keys.size and ((x.dtype is STRING) != (keys.dtype == object) or x.dtype.is_float != (keys.dtype.kind == "f")):
        kind = "strings" if keys.dtype == object else keys.dtype.name
        raise InvalidError("type-mismatch", f"the input holds {x.dtype}, but the keys are {kind}")
    return find(x, keys)


def _translate(x: Tensor, keys: Array, values: Array, default: Any) -> Tensor:
    check_length("values", values, len(keys))
    choices = np.concatenate([np.array([default]).astype(object if isinstance(default, str) else values.dtype), values])
    return take(table(choices), _find(x, keys) - NOT_FOUND, 0)


@ml_operator("CategoryMapper")
def map_categories(
    x: Tensor,
    *,
    cats_strings: tuple[str, ...] = (),
    cats_int64s: tuple[int, ...] = (),
    default_int64: int,
    default_string: str,
) -> Tensor:
    strings, numbers = as_array(cats_strings), as_array(cats_int64s)
    if x.dtype is STRING:
        return _translate(x, strings, numbers, default_int64)
    return _translate(x, numbers, strings, default_string)


@ml_operator("LabelEncoder")
def number_labels(
    x: Tensor, *, classes_strings: tuple[str, ...] = (), default_int64: int, default_string: str
) -> Tensor:
    numbers = tuple(range(len(classes_strings)))
    return map_categories(
        x, cats_strings=classes_strings, cats_int64s=numbers, default_int64=default_int64, default_string=default_string
    )


@ml_operator("LabelEncoder", since=2)
def encode_labels(
    x: Tensor,
    *,
    keys_strings: tuple[str, ...] = (),
    keys_int64s: tuple[int, ...] = (),
    keys_floats: tuple[float, ...] = (),
    keys_tensor: Elements | None = None,
    values_strings: tuple[str, ...] = (),
    values_int64s: tuple[int, ...] = (),
    values_floats: tuple[float, ...] = (),
    values_tensor: Elements | None = None,
    default_string: str,
    default_int64: int,
    default_float: float,
    default_tensor: Elements | None = None,
) -> Tensor:
    """A NaN key matches every NaN, and of repeated keys the last counts."""
    keys = one_of(keys_strings=keys_strings, keys_int64s=keys_int64s, keys_floats=keys_floats, keys_tensor=keys_tensor)
    values = one_of(
        values_strings=values_strings,
        values_int64s=values_int64s,
        values_floats=values_floats,
        values_tensor=values_tensor,
    )
    default = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    if default_tensor is not None:
        given = check_length("default_tensor", as_array(default_tensor), 1)
        if given.dtype != values.dtype:
            raise InvalidError(
                "bad-attribute", f"default_tensor holds {given.dtype}, but the values are {values.dtype}"
            )
        default = given[0]
    return _translate(x, keys, values, default)


@ml_operator("OneHotEncoder")
def encode_one_hot(
    x: Tensor, *, cats_strings: tuple[str, ...] = (), cats_int64s: tuple[int, ...] = (), zeros: int
) -> Tensor:
    categories = one_of(cats_strings=cats_strings, cats_int64s=cats_int64s)
    found = _find(x if x.dtype is STRING else x.cast(INT64), categories)
    if not zeros:
        require(dims.less(NOT_FOUND, found.min().dim()), "a value is in no category", code="index-out-of-range")
    return found.unsqueeze(-1).equal(arange(len(categories))).cast(F32)


def _spread(values: Tensor, columns: Tensor, width: int, blank: float | str) -> Tensor:
    return scatter(full([1, width], blank, values.dtype), values, lambda _: [0, columns])


@ml_operator("DictVectorizer")
def vectorise_map(x: Map, *, string_vocabulary: tuple[str, ...] = (), int64_vocabulary: tuple[int, ...] = ()) -> Tensor:
    """Keys that are not in the vocabulary are ignored."""
    vocabulary = one_of(string_vocabulary=string_vocabulary, int64_vocabulary=int64_vocabulary)
    return _spread(x.values, _find(x.keys, vocabulary), len(vocabulary), "" if x.values.dtype is STRING else 0)


@ml_operator("CastMap")
def cast_map(x: Map, *, cast_to: str, map_form: str, max_map: int) -> Tensor:
    """In the sparse form, keys from `max_map` on are ignored, and a negative one is an error."""
    check_choice("cast_to", cast_to, _CAST_TYPES)
    check_choice("map_form", map_form, ("DENSE", "SPARSE"))
    dtype: DType = _CAST_TYPES[cast_to]
    values = convert(x.values, dtype)
    if map_form == "DENSE":
        return take(values, top_k(x.keys, axis=0, k=x.keys.count, largest=0)[1], 0).unsqueeze(0)
    lowest = x.keys.min().dim()
    require(dims.at_most(0, lowest), "the map has the negative key ", lowest, code="index-out-of-range")
    return _spread(values, x.keys, max_map, "0" if dtype is STRING else 0)


@ml_operator("ZipMap")
def zip_map(x: Tensor, *, classlabels_strings: tuple[str, ...] = (), classlabels_int64s: tuple[int, ...] = ()) -> Map:
    labels, rows = one_of(classlabels_strings=classlabels_strings, classlabels_int64s=classlabels_int64s), as_rows(x)
    return Map(table(labels), rows.conform([rows.shape[0], len(labels)], "the input"))
