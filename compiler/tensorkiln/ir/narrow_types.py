"""NumPy's view of the types that `ml_dtypes` adds, imported only for a model that has one.

Version 0.7 takes up to two seconds to import, which is as long as compiling ResNet-50.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np


def numpy_type(name: str) -> np.dtype[Any]:
    is_native = name in np.sctypeDict or name.startswith("V")
    return np.dtype(name if is_native else getattr(import_module("ml_dtypes"), name))


def float_limits(dtype: np.dtype[Any]) -> Any:
    return (np.finfo if issubclass(dtype.type, np.floating) else import_module("ml_dtypes").finfo)(dtype)
