"""Prepares a process that is about to fork many compilations."""

from __future__ import annotations

import tempfile
from importlib import import_module
from pathlib import Path

from tensorkiln.driver.compilation import compile_model
from tensorkiln.flags import Flags

_EXAMPLE = Path(__file__).parents[1] / "examples" / "mlp.onnx"


def warm_up(flags: Flags) -> None:
    """Children inherit what a first compilation imports and caches, which takes longer than a small case does."""
    import_module("ml_dtypes")
    with tempfile.TemporaryDirectory() as scratch:
        target = flags.model_dump(include={"target_triple", "target_cpu", "target_features"})
        compile_model(_EXAMPLE, Path(scratch, "model.so"), Flags(**target))
