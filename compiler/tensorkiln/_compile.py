"""`tensorkiln.compile`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from onnx import ModelProto

from tensorkiln.diagnostics import CompileError, Diagnostic, Outcome
from tensorkiln.driver import compile_model
from tensorkiln.flag_parsing import parse_flags
from tensorkiln.flags import Flags
from tensorkiln.report import Report
from tensorkiln.shipping import Shipment
from tensorkiln.splits import compile_split, read_splits, split_output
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
    bundle's self-test and for `--validate`. Each `// -----` split of an MLIR file gets its own library: `model.1.so`,
    `model.2.so` and so on.
    """
    parsed = parse_flags(flags)
    for warning in parsed.warnings:
        warnings.warn(warning, stacklevel=2)
    data = None if test_data is None else Path(test_data).resolve(strict=True)
    library, folder = Path(output), None if bundle is None else Path(bundle)
    if isinstance(model, ModelProto):
        build = partial(compile_model, model, library, parsed.flags)
        results = [_make(build, partial(Subject.read, model, parsed.flags), parsed.flags, library, folder, data)]
    else:
        splits, data, results = read_splits(Path(model), parsed.flags), data or own_case_folder(Path(model)), []
        for split in splits:
            own = split_output(library, split, len(splits))
            own_folder = folder / str(split.number) if folder and len(splits) > 1 else folder
            build = partial(compile_split, split, own)
            results.append(_make(build, partial(Subject.of_split, split), split.flags, own, own_folder, data))
    if (outcome := Outcome.worst(outcome for outcome, _ in results)) is not Outcome.OK:
        raise CompileError(outcome, [found for _, diagnostics in results for found in diagnostics])


def _make(
    build: Callable[..., Report],
    read_subject: Callable[[], Subject],
    flags: Flags,
    library: Path,
    bundle: Path | None,
    data: Path | None,
) -> tuple[Outcome, Sequence[Diagnostic]]:
    report = build(shipment=Shipment(bundle, partial(read_self_test, read_subject, data)))
    if report.outcome is not Outcome.OK or not flags.validate_:
        return report.outcome, report.diagnostics
    validation = validate_case(read_subject(), library, data)
    return validation.outcome, [*report.diagnostics, *validation.diagnostics]
