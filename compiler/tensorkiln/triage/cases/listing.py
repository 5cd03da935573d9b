"""The files under a folder, where an archive that holds models or test data counts as a folder of its name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from tensorkiln.diagnostics import InvalidError, LimitError, RejectionError
from tensorkiln.frontends.archives import Allowance, Unpacked, is_hidden, member_names
from tensorkiln.frontends.sources import MODEL_SUFFIXES
from tensorkiln.triage.cases.names import (
    CLOSED_ARCHIVE_SUFFIXES,
    is_archive_name,
    is_calibration,
    looks_like_data,
    speaks_of_data,
)

Files: TypeAlias = dict[PurePosixPath, Path]
TOP = PurePosixPath()

_MAX_FOLDER_DEPTH = 100
_MAX_ARCHIVE_DEPTH = 4


@dataclass
class Listing:
    """`enters` chooses the folders and archives to look into. An `allowance` bounds all the archives together."""

    enters: Callable[[PurePosixPath], bool] = lambda _: True
    allowance: Allowance | None = None
    files: Files = field(default_factory=dict)
    folders: Files = field(default_factory=dict)
    # The archives that could not be opened, and why. They are among the files.
    faults: dict[PurePosixPath, RejectionError] = field(default_factory=dict)
    unpacked: list[Unpacked] = field(default_factory=list)

    def of(self, folder: Path) -> Listing:
        """Raises a `RejectionError` where something might be missed."""
        try:
            self._add_folder(TOP, folder, frozenset(), self.allowance, 0)
        except OSError as error:
            raise InvalidError("unreadable-file", f"cannot read '{error.filename}': {error.strerror}") from None
        return self

    def _add_folder(
        self, name: PurePosixPath, folder: Path, above: frozenset[Path], allowance: Allowance | None, archives: int
    ) -> None:
        if (real := folder.resolve()) in above:
            return
        if len(name.parts) > _MAX_FOLDER_DEPTH:
            raise LimitError("nesting-limit", f"its folders nest more than {_MAX_FOLDER_DEPTH} deep")
        self.folders[name] = folder
        for path in sorted(path for path in folder.iterdir() if not is_hidden(path.name)):
            inner = name / path.name
            if path.is_dir():
                if self.enters(inner):
                    self._add_folder(inner, path, above | {real}, allowance, archives)
            elif is_archive_name(inner) and path.is_file() and self.enters(inner):
                self._add_archive(inner, path, allowance, archives + 1)
            # A link to nothing is how git-annex and DVC stand for data that was not fetched.
            elif path.is_file() or not path.exists():
                self.files[inner] = path

    def _add_archive(self, name: PurePosixPath, archive: Path, allowance: Allowance | None, depth: int) -> None:
        try:
            if depth > _MAX_ARCHIVE_DEPTH:
                raise LimitError("archive-limit", f"archives nest more than {_MAX_ARCHIVE_DEPTH} deep")
            if name.suffix.lower() in CLOSED_ARCHIVE_SUFFIXES:
                raise InvalidError("bad-archive", "we do not unpack this kind of archive", help="use zip or tar")
            members = (name.name / PurePosixPath(member) for member in member_names(archive, allowance))
            if not (speaks_of_data(name.name) or is_calibration(name) or any(map(_matters, members))):
                return
            self.unpacked.append(unpacked := Unpacked(archive, allowance))
        except RejectionError as fault:
            self.files[name], self.faults[name] = archive, fault
        else:
            self._add_folder(name, unpacked.folder, frozenset(), unpacked.allowance, depth)


def _matters(name: PurePosixPath) -> bool:
    return name.suffix.lower() in MODEL_SUFFIXES or is_archive_name(name) or looks_like_data(name)
