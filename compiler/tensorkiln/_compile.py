"""`tensorkiln.compile`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from onnx import ModelProto

from tensorkiln.diagnostics import CompileError, Outcome
from tensorkiln.driver import compile_model
from tensorkiln.flag_parsing import parse_flags


def compile(
    model: str | os.PathLike[str] | ModelProto, output: str | os.PathLike[str], flags: Sequence[str] | str = ()
) -> None:
    """Compiles a model to the shared library `output`, with the command line's flags. Raises `CompileError`."""
    parsed = parse_flags(flags)
    for warning in parsed.warnings:
        warnings.warn(warning, stacklevel=2)
    report = compile_model(model if isinstance(model, ModelProto) else Path(model), Path(output), parsed.flags)
    if report.outcome is not Outcome.OK:
        raise CompileError(report.outcome, report.diagnostics)
