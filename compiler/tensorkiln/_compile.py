"""`tensorkiln.compile`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from onnx import ModelProto

from tensorkiln.diagnostics import CompileError, Outcome
from tensorkiln.driver import compile_model
from tensorkiln.flag_parsing import parse_flags
from tensorkiln.shipping import Shipment
from tensorkiln.triage.case_validation import validate_case
from tensorkiln.triage.cases import own_case_folder
from tensorkiln.triage.self_tests import read_self_test
from tensorkiln.triage.subjects import Subject


def compile(
    model: str | os.PathLike[str] | ModelProto,
    output: str | os.PathLike[str],
    flags: Sequence[str] | str = (),
    *,
    bundle: str | os.PathLike[str] | None = None,
    test_data: str | os.PathLike[str] | None = None,
) -> None:
    """Compiles a model to the shared library `output`, with the command line's flags. Raises `CompileError`.

    `bundle` is a folder to write the bundle into. `test_data` is a case folder, by default the model's own, for the
    bundle's self-test and for `--validate`.
    """
    parsed = parse_flags(flags)
    for warning in parsed.warnings:
        warnings.warn(warning, stacklevel=2)
    source = model if isinstance(model, ModelProto) else Path(model)
    if test_data is not None:
        data: Path | None = Path(test_data).resolve(strict=True)
    else:
        data = own_case_folder(source) if isinstance(source, Path) else None
    read_subject = partial(Subject.read, source, parsed.flags)
    shipment = Shipment(None if bundle is None else Path(bundle), partial(read_self_test, read_subject, data))
    report = compile_model(source, Path(output), parsed.flags, shipment=shipment)
    if report.outcome is not Outcome.OK:
        raise CompileError(report.outcome, report.diagnostics)
    if parsed.flags.validate_:
        validation = validate_case(read_subject(), Path(output), data)
        if validation.outcome is not Outcome.OK:
            raise CompileError(validation.outcome, [*report.diagnostics, *validation.diagnostics])
