"""`tensorkiln.compile`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from tensorkiln.building.builds import build_split
from tensorkiln.diagnostics import CompileError, Outcome
from tensorkiln.driver.splits import split_folder, split_output
from tensorkiln.flags.parsing import parse_flags
from tensorkiln.frontends.onnx import ModelProto
from tensorkiln.triage.cases import open_case


def compile(
    model: str | os.PathLike[str] | ModelProto,
    output: str | os.PathLike[str],
    flags: Sequence[str] | str = (),
    *,
    bundle: str | os.PathLike[str] | None = None,
    test_data: str | os.PathLike[str] | None = None,
) -> None:
    """Compiles a model to the shared library `output`, with the command line's flags. Raises `CompileError`.

    `bundle` is a folder to write the bundle into. `test_data` is a case folder or an archive of one, by default the
    model's own, for the bundle's self-test and for `--validate`. Each `// -----` split of an MLIR file gets its own
    library: `model.1.so`, `model.2.so` and so on.
    """
    parsed = parse_flags(flags)
    for warning in parsed.warnings:
        warnings.warn(warning, stacklevel=2)
    data = None if test_data is None else Path(test_data).resolve(strict=True)
    folder = None if bundle is None else Path(bundle)
    if isinstance(model, ModelProto):
        case = open_case(None, data)
        splits = case.splits(parsed.flags, model)
    else:
        case = open_case(Path(model), data)
        splits = case.splits(parsed.flags)
    builds = [
        build_split(
            split,
            split_output(Path(output), split, len(splits)),
            bundle=split_folder(folder, split, len(splits)),
            case=case,
        )
        for split in splits
    ]
    if (outcome := Outcome.worst(build.outcome for build in builds)) is not Outcome.OK:
        raise CompileError(outcome, [found for build in builds for found in build.diagnostics])
