"""Builds the program that checks a library on the machine that it is for."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tensorkiln.codegen.program import Program
from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.types import Kind, dtype_of
from tensorkiln.runtime.errors import RunError
from tensorkiln.runtime.signature import flatten
from tensorkiln.runtime.strings import string_record
from tensorkiln.runtime.tensors import to_array
from tensorkiln.runtime.values import to_tensors
from tensorkiln.shipping import SelfTest
from tensorkiln.shipping.sources import render
from tensorkiln.targets.zig import assemble_file, run_zig

SELF_TEST = "selftest"
_DATA_FILE = f"{SELF_TEST}.data"


@dataclass(frozen=True)
class _Stored:
    """A tensor in the program's data. A string tensor has each element's offset."""

    dtype: str
    shape: tuple[int, ...]
    offset: int = 0
    bytes: int = 0
    strings: list[int] | None = None


@dataclass(frozen=True)
class _Expectation:
    stored: _Stored
    values: int
    value_bytes: int
    is_numeric: bool
    is_exact: bool
    table: int | None


class _Data:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tables: dict[np.dtype[Any], int] = {}

    def tensor(self, array: NDArray[Any]) -> _Stored:
        if array.dtype.kind in "OU":
            records = [string_record("test data", string) for string in array.ravel().tolist()]
            return _Stored("string", array.shape, strings=[self._add(record, 8) for record in records])
        return _Stored(array.dtype.name, array.shape, self._add(array.tobytes(), 64), array.nbytes)

    def expectation(self, array: NDArray[Any]) -> _Expectation:
        stored = self.tensor(array)
        if stored.strings is not None:
            return _Expectation(stored, array.size, 8, is_numeric=False, is_exact=True, table=None)
        dtype = dtype_of(array.dtype)
        parts = 2 if dtype.kind is Kind.COMPLEX else 1
        is_exact = not dtype.is_float and parts == 1
        # Bytes are measured like floats, since a quantised model's may pass by their similarity.
        is_numeric = not is_exact or dtype.size == 1
        table = self._table(array.dtype) if is_numeric and dtype.size <= 2 else None
        return _Expectation(stored, array.size * parts, dtype.size // parts, is_numeric, is_exact, table)

    def _table(self, dtype: np.dtype[Any]) -> int:
        if dtype not in self._tables:
            codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}")
            with np.errstate(invalid="ignore"):
                self._tables[dtype] = self._add(codes.view(dtype).astype(np.float64).tobytes(), 8)
        return self._tables[dtype]

    def _add(self, content: bytes, alignment: int) -> int:
        self._file.write(bytes(-self._file.tell() % alignment))
        self._file.write(content)
        return self._file.tell() - len(content)


def write_executable(program: Program, self_test: SelfTest, folder: Path) -> None:
    """`folder` holds the header and the shared library, beside which the executable must stay."""
    platform = program.platform
    with tempfile.TemporaryDirectory(dir=folder) as scratch_name:
        scratch = Path(scratch_name)
        data_sets = _write_data(program, self_test, scratch / _DATA_FILE)
        source = render("selftest.c", name=program.name, data_sets=data_sets, tolerance=self_test.tolerance)
        (scratch / "selftest.c").write_text(source)
        assemble_file(scratch / _DATA_FILE, "test_data", platform, scratch / "data.o")
        own_folder = "@loader_path" if platform.object_format == "macho" else "$ORIGIN"
        library = ("-I..", "-L..", f"-l{program.name}", "-fno-each-lib-rpath", "-rpath", own_folder)
        run_zig(
            "build-exe", *platform.zig_options, "selftest.c", "data.o", *library, "--name", SELF_TEST, folder=scratch
        )
        shutil.move(scratch / SELF_TEST, folder)


def write_script(program: Program, self_test: SelfTest, folder: Path) -> None:
    """For Node. `folder` holds the WebAssembly module and its loader."""
    data_sets = [
        [[*map(asdict, inputs)], [*map(asdict, outputs)]]
        for inputs, outputs in _write_data(program, self_test, folder / _DATA_FILE)
    ]
    tolerance = self_test.tolerance.model_dump()
    source = render("selftest.mjs", name=program.name, data_file=_DATA_FILE, data_sets=data_sets, tolerance=tolerance)
    (folder / f"{SELF_TEST}.mjs").write_text(source, newline="\n")


def _write_data(program: Program, self_test: SelfTest, path: Path) -> list[tuple[list[_Stored], list[_Expectation]]]:
    with path.open("wb") as file:
        data = _Data(file)
        return [
            (
                [data.tensor(array) for array in flat_arrays(program, "inputs", inputs)],
                [data.expectation(array) for array in flat_arrays(program, "outputs", outputs)],
            )
            for inputs, outputs in self_test.data_sets
        ]


def flat_arrays(program: Program, side: str, values: Sequence[Any]) -> list[NDArray[Any]]:
    """The "inputs" or the "outputs" of a data set, as they cross the C ABI."""
    ports = program.signature[side]
    try:
        tensors = zip(flatten(ports), to_tensors(ports, values), strict=True)
        return [to_array(name, tensor["dtype"], value) for (name, tensor), value in tensors]
    except RunError as error:
        raise InvalidError("bad-test-data", f"the test data's {side} do not fit the model: {error}") from error
