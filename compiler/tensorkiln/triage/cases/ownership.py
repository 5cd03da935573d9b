"""Which files are models, and which model a folder's other files go with."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from tensorkiln.frontends.sources import MODEL_SUFFIXES
from tensorkiln.triage.cases.contents import head_of, holds_data
from tensorkiln.triage.cases.listing import Files
from tensorkiln.triage.cases.names import is_calibration, is_settings, looks_like_data

if TYPE_CHECKING:
    from tensorkiln.triage.cases.settings import CaseSettings

# Triton's configurations and Caffe's models have these too.
_PROTOBUF_TEXT = (".txtpb", ".textproto", ".prototxt", ".pbtxt")
_JUDGES_ITSELF = re.compile(rb"FileCheck|verify-diagnostics|//\s*(CHECK|expected-(error|warning))")


def is_model(name: PurePosixPath, path: Path) -> bool:
    suffix = name.suffix.lower()
    return suffix in MODEL_SUFFIXES and (suffix not in _PROTOBUF_TEXT or b"ir_version" in head_of(path))


def takes_data(model: PurePosixPath, path: Path) -> bool:
    """A `.mlir` test that has checks of its own does not."""
    is_plain = model.suffix.lower() != ".mlir" or model.stem.lower() == "model"
    return is_plain or not _JUDGES_ITSELF.search(head_of(path))


def describes_a_case(name: PurePosixPath) -> bool:
    return is_settings(name) or looks_like_data(name)


def case_files_among(files: Files) -> Files:
    """Those that describe a case, by their names or by their contents."""
    heeded = ((name, path) for name, path in files.items() if not is_calibration(name))
    return {name: path for name, path in heeded if is_settings(name) or holds_data(name, path)}


def are_twins(one: PurePosixPath, other: PurePosixPath) -> bool:
    """The same model in two forms, as `reduce` writes it."""
    return one.with_suffix("") == other.with_suffix("")


def share_out(files: Files, models: Collection[PurePosixPath]) -> dict[PurePosixPath, Files]:
    """Of several models in one folder, each has the test data that is named after it, and all have the rest."""
    named: dict[str, Files] = {model.stem.lower(): {} for model in models}
    shared: Files = {}
    for name, path in files.items():
        owner = next((stem for stem in _beginnings(name) if stem in named), None) if holds_data(name, path) else None
        (shared if owner is None else named[owner])[name] = path
    return {model: shared | own if (own := named[model.stem.lower()]) else shared for model in models}


def settings_of(model: PurePosixPath, names: Iterable[PurePosixPath]) -> PurePosixPath | None:
    """The nearest, beside the model or above it."""
    found = (name for name in names if is_settings(name) and name.parent in model.parents)
    return max(found, key=lambda name: len(name.parts), default=None)


def readable_settings(file: Path | None) -> CaseSettings | None:
    """None where they are wrong too, which the case reports when it is run."""
    if file is None:
        return None
    from tensorkiln.triage.cases.settings import SettingsError, read_case_settings

    try:
        return read_case_settings(file)
    except SettingsError:
        return None


def chosen_model(settings: PurePosixPath | None, files: Files) -> PurePosixPath | None:
    """What a `case.toml` names as its model, which may not exist."""
    stated = readable_settings(files[settings]) if settings else None
    if settings is None or stated is None or stated.model is None:
        return None
    return spelled_as_in(files, settings.parent / stated.model)


def spelled_as_in(files: Collection[PurePosixPath], name: PurePosixPath) -> PurePosixPath:
    """A name that was written where letter case does not count."""
    alike = [] if name in files else [each for each in files if str(each).lower() == str(name).lower()]
    return alike[0] if len(alike) == 1 else name


def _beginnings(name: PurePosixPath) -> list[str]:
    """Longest first. `test.onnx` has no more claim to `test_data_set_0` than its neighbours do."""
    first = name.parts[0].lower()
    ends = [len(first), *(found.start() for found in reversed([*re.finditer(r"[\W_]", first)]))]
    return [] if first.startswith(("test_data", "input", "output")) else [first[:end] for end in ends]
