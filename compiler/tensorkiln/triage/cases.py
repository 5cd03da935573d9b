"""Finds the cases under a path: case folders, and `.mlir` tests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tensorkiln.diagnostics import RejectionError
from tensorkiln.flags.parsing import UsageError
from tensorkiln.frontends.archives import Unpacked, is_archive, visible_files
from tensorkiln.triage.datasets import has_data
from tensorkiln.triage.settings import CASE_SETTINGS

_MODEL_NAMES = ("model.onnx", "model.mlir")


@dataclass(frozen=True)
class Case:
    """A model with the `folder` that holds its data and settings, or a file on its own."""

    name: str
    model: Path
    folder: Path | None = None
    # Keeps the files of a case that came in an archive.
    unpacked: Unpacked | None = field(default=None, compare=False, repr=False)

    @property
    def is_mlir_test(self) -> bool:
        return self.folder is None and self.model.suffix.lower() == ".mlir"

    def files(self) -> dict[str, Path]:
        """By their paths in its folder."""
        if self.folder is None:
            return {self.model.name: self.model}
        # A search does not enter a linked folder, and test data may be one.
        folders = [self.folder, *(path for path in self.folder.glob("test_data_set*") if path.is_symlink())]
        return {path.relative_to(self.folder).as_posix(): path for each in folders for path in visible_files(each)}


def find_cases(paths: Sequence[Path]) -> list[Case]:
    """A case is named by its path under the one given, so that its name is the same on every machine.

    With several paths, each one's own name comes first. An archive counts as a folder where it is given itself.
    """
    cases: dict[Path, Case] = {}
    labels = [path.resolve().name for path in paths]
    if len(set(labels)) < len(labels):
        labels = [path.as_posix() for path in paths]
    for path, label in zip(paths, labels, strict=True):
        if not path.exists():
            raise UsageError(f"'{path}' does not exist")
        prefix = f"{label}/" if len(paths) > 1 else ""
        unpacked = _unpack(path) if path.is_file() and is_archive(path) else None
        root = unpacked.folder if unpacked else path.absolute()
        found = list(_walk(root, frozenset())) if root.is_dir() else [(root, case_folder_of(root))]
        if not found:
            raise UsageError(f"'{path}' holds no case folder and no .mlir test")
        for model, folder in found:
            place = folder or model
            name = prefix + place.relative_to(root).as_posix() if root in place.parents else None
            cases.setdefault(
                model, Case(name or (model.parent.name if root == model and folder else label), model, folder, unpacked)
            )
    return list(cases.values())


def _unpack(path: Path) -> Unpacked:
    try:
        return Unpacked(path)
    except RejectionError as rejection:
        raise UsageError(f"{path}: {rejection.message}") from None


def case_folder_of(model: Path) -> Path | None:
    return model.parent if model.name.lower() in _MODEL_NAMES and _is_case(model.parent) else None


def own_case_folder(source: Path) -> Path | None:
    """Where the test data of a model file, or of a folder given as the model, would be."""
    return source if source.is_dir() else case_folder_of(source)


def _is_case(folder: Path) -> bool:
    return has_data(folder) or (folder / CASE_SETTINGS).is_file()


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[tuple[Path, Path | None]]:
    if folder.resolve() in ancestors:
        return
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    models = [path for name in _MODEL_NAMES for path in entries if path.name.lower() == name]
    if not models and has_data(folder):
        # ONNX's model zoo names the file after the model. With no model at all, the case fails and says so.
        models = [path for path in entries if path.suffix.lower() == ".onnx"] or [folder / _MODEL_NAMES[0]]
    if models:
        yield models[0], folder
        return
    for path in entries:
        if path.is_dir():
            yield from _walk(path, ancestors | {folder.resolve()})
        elif path.suffix.lower() == ".mlir":
            yield path, None
