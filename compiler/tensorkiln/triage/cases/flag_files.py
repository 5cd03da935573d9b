"""IREE's flag file: the values and thresholds that `iree-run-module` would be given."""

from __future__ import annotations

import math
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tensorkiln.data.datasets import DataSet, Interface
from tensorkiln.data.notation import parse_value, read_file
from tensorkiln.data.values import IGNORED, DataError, Datum
from tensorkiln.ir.types import BF16, F16, F32, F64, DType, Type, UnknownType
from tensorkiln.triage.cases.listing import Files
from tensorkiln.triage.cases.names import is_archive_name
from tensorkiln.triage.cases.ownership import spelled_as_in
from tensorkiln.triage.cases.streams import ValueStream

_FLAG = re.compile(r"--([\w-]+)(?:\s*=\s*|\s+|$)(['\"]?)(.*)\2")
_NEXT_FLAG = re.compile(r"\s+(?=--[A-Za-z])")
_NUMBER = r"(?:[\d.]+(?:e[+-]?\d+)?|inf|infinity|nan)(?:[\s,\]]|$)"
_IN_FILE = re.compile(rf"(?:(?P<type>[^=@+*]*)=)?\s*(?P<mode>[@*]|\+(?!{_NUMBER}))(?P<name>.+)", re.IGNORECASE)
_THRESHOLDS = {f"expected_{dtype}_threshold": dtype for dtype in (F16, BF16, F32, F64)}
# These say where and how IREE runs a module. Any other may be a misspelling, or change what counts as right.
_WITHOUT_BEARING = re.compile(r"(module|device|parameters?|task|print|trace|benchmark)(_.*)?|output_max_element_count")


@dataclass
class _Side:
    """The inputs, or the expected outputs. As in IREE, each side has its own place in every file."""

    types: Sequence[Type]
    values: list[Datum] = field(default_factory=list)
    streams: dict[PurePosixPath, ValueStream] = field(default_factory=dict)

    @property
    def next_type(self) -> Type:
        return self.types[len(self.values)] if len(self.values) < len(self.types) else UnknownType()


class FlagFile:
    """`files` are those of its case, and `name` is one of them."""

    def __init__(self, name: PurePosixPath, files: Files) -> None:
        self._name, self._files = name, files

    def named_files(self) -> Files:
        """Those that exist. A fault is left for `read` to explain."""
        found: Files = {}
        try:
            texts = [text for _, text in self._flags()]
        except DataError:
            return found
        for text in texts:
            if (
                (flag := _FLAG.fullmatch(text))
                and flag[1].lower() != "output"
                and (file := _IN_FILE.fullmatch(flag[3]))
            ):
                try:
                    name, path = self._locate(file["name"])
                except DataError:
                    continue
                found |= {name: path} if path.is_file() else {}
        return found

    def read(self, interface: Interface) -> tuple[DataSet, str | None]:
        """With the function that it asks for."""
        inputs, outputs = _Side(interface.input_types), _Side(interface.output_types)
        thresholds: dict[DType, float] = {}
        function = None
        for number, text in self._flags():
            flag = _FLAG.fullmatch(text)
            key, value = (flag[1].lower().replace("-", "_"), flag[3].strip()) if flag else ("", "")
            try:
                if key == "expected_output" and value.lower() in ("(ignored)", "(null)"):
                    outputs.values.append(IGNORED)
                elif key in ("input", "expected_output"):
                    self._add(inputs if key == "input" else outputs, value)
                elif key in _THRESHOLDS:
                    thresholds[_THRESHOLDS[key]] = _read_threshold(value)
                elif key == "function":
                    function = value
                elif not (_WITHOUT_BEARING.fullmatch(key) or (key == "output" and re.fullmatch(r"[@+].+|-?", value))):
                    raise DataError(f"'{text[:60]}' is not a flag that we know, such as --input=2x3xf32=@input_0.bin")
            except DataError as error:
                raise DataError(f"{self._name}, line {number}: {error}") from None
        if not any(value is IGNORED for value in outputs.values):
            self._check_all_read(inputs, outputs)
        return DataSet(str(self._name), inputs.values, outputs.values or None, thresholds), function

    def _flags(self) -> Iterator[tuple[int, str]]:
        try:
            lines = self._files[self._name].read_text("utf-8-sig", "replace").splitlines()
        except OSError as error:
            raise DataError(f"cannot read '{self._name}': {error.strerror}") from None
        for number, line in enumerate(lines, 1):
            text = line.strip().removesuffix("\\").strip()
            if text and not text.startswith(("#", "//")):
                yield from ((number, flag) for flag in _NEXT_FLAG.split(text))

    def _add(self, side: _Side, text: str) -> None:
        """`@` reads a file from its start, `+` reads its next value, and `*` all the arrays that are left."""
        file = _IN_FILE.fullmatch(text)
        if file is None:
            side.values.append(parse_value("none" if text == "(null)" else text, side.next_type, Path()))
            return
        name, path = self._locate(file["name"])
        suffix = name.suffix.lower()
        if file["mode"] == "*" and suffix != ".npy":
            raise DataError(f"'*' takes a .npy file, which '{name}' is not")
        if suffix == ".pb":
            side.values.append(read_file(path, side.next_type))
            return
        stream = side.streams.setdefault(name, ValueStream(path, str(name)))
        if file["mode"] == "@":
            stream.rewind()
        if file["mode"] != "*":
            side.values.append(stream.read(side.next_type, file["type"]))
        while file["mode"] == "*" and not stream.is_at_end:
            side.values.append(stream.read(side.next_type))

    def _locate(self, written: str) -> tuple[PurePosixPath, Path]:
        relative = PurePosixPath(written.strip().strip("'\"").replace("\\", "/"))
        name = spelled_as_in(self._files, PurePosixPath(posixpath.normpath(self._name.parent / relative)))
        if name in self._files:
            return name, self._files[name]
        # Above an archive's own top lies a temporary folder.
        may_leave = ".." in (relative if any(map(is_archive_name, self._name.parents)) else name).parts
        if relative.is_absolute() or may_leave or "\0" in written:
            raise DataError(f"the path '{written}' names no file in the case's folder")
        return name, Path(os.path.normpath(self._files[self._name].parent / relative))

    def _check_all_read(self, *sides: _Side) -> None:
        streams = [stream for side in sides for stream in side.streams.values()]
        whole = {stream.name for stream in streams if not stream.unread_bytes}
        for stream in streams:
            if stream.name not in whole:
                raise DataError(f"{self._name} leaves the last {stream.unread_bytes:,} bytes of '{stream.name}' unread")


class RunLineFlags(FlagFile):
    """The same flags, from one line of a test."""

    def __init__(self, name: PurePosixPath, line: int, flags: Sequence[str]) -> None:
        super().__init__(name, {})
        self._line, self._texts = line, flags

    def _flags(self) -> Iterator[tuple[int, str]]:
        return ((self._line, text) for text in self._texts)

    def _locate(self, written: str) -> tuple[PurePosixPath, Path]:
        raise DataError(f"a RUN line cannot read '{written}'; move its values to a run_module_io_flags.txt")


def _read_threshold(text: str) -> float:
    """People write it as C does, such as `0.02f`."""
    try:
        threshold = float(text.lower().removesuffix("f"))
    except ValueError:
        threshold = math.nan
    if not 0 <= threshold < math.inf:
        raise DataError(f"a threshold is a number that is not negative, and '{text[:40]}' is not")
    return threshold
