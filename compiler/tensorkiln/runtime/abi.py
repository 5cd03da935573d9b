"""The structures of `c/tensorkiln.h`."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_void_p

ABI_VERSION = 1
MAX_THREADS = 1024
# A library holds this text, then the model's name, which starts each of its symbols, then a zero byte.
MARKER = b"tensorkiln model: "
WEIGHTS_SUFFIX = ".weights"
CANCELLED = 6

Watcher = ctypes.CFUNCTYPE(c_int32, c_void_p)


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("shape", POINTER(c_int64)), ("rank", c_int32), ("dtype", c_int32))


class Output(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("buffer", c_void_p), ("capacity", c_size_t))


class Options(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("threads", c_int32), ("weights_path", c_char_p))
