"""Imports `onnx` without `ml_dtypes`, which is slow to import and which few models need (see `ir/narrow_types.py`).

`onnx` names it, and a table built from it, as it starts, but looks inside them only later. It is given stand-ins that
import the real modules then. If a release looks sooner, nothing is lost but the time.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_DEFERRED = ("ml_dtypes", "onnx._mapping")


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def _import_onnx() -> None:
    if not sys.modules.keys().isdisjoint(("onnx", *_DEFERRED)):
        return
    stand_ins = {name: _StandIn(name) for name in _DEFERRED}
    sys.modules.update(stand_ins)
    try:
        vars(import_module("onnx")).setdefault("_mapping", stand_ins["onnx._mapping"])
    finally:
        for stand_in in stand_ins.values():
            stand_in.withdraw()


_import_onnx()
