"""NumPy's view of the types that `ml_dtypes` adds. It is slow to load, so only a model that has one asks for it."""

from __future__ import annotations

import threading
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

# The threads that pack weights may be the first to ask. Before Python 3.11.9, one would see a lazy module half loaded.
_LOADING = threading.Lock()


def numpy_type(name: str) -> np.dtype[Any]:
    is_native = name in np.sctypeDict or name.startswith("V")
    return np.dtype(name if is_native else _from_ml_dtypes(name))


def float_limits(dtype: np.dtype[Any]) -> Any:
    return (np.finfo if issubclass(dtype.type, np.floating) else _from_ml_dtypes("finfo"))(dtype)


@cache
def _from_ml_dtypes(name: str) -> Any:
    with _LOADING:
        return getattr(import_module("ml_dtypes"), name)
