"""Prepares a process that is about to fork many compilations."""

from __future__ import annotations

import tempfile
from importlib import import_module
from pathlib import Path

from tensorkiln.driver.compilation import compile_model
from tensorkiln.flags import Flags
from tensorkiln.ir.narrow_types import numpy_type

_EXAMPLE = Path(__file__).parents[1] / "examples" / "mlp.onnx"
_USED_BY_SOME_MODELS = (
    "tensorkiln.operators.all_families",
    "tensorkiln.frontends.mlir.reading",
    "tensorkiln.ir.text.tracing",
)


def warm_up(flags: Flags) -> None:
    """Children inherit what a first compilation imports and caches, which takes longer than a small case does."""
    numpy_type("bfloat16")
    for module in _USED_BY_SOME_MODELS:
        import_module(module)
    with tempfile.TemporaryDirectory() as scratch:
        target = flags.model_dump(include={"target_triple", "target_cpu", "target_features"})
        compile_model(_EXAMPLE, Path(scratch, "model.so"), Flags(**target))
