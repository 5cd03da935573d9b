"""The test data of a case folder, in ONNX's layout or IREE's."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tensorkiln.diagnostics import InvalidError
from tensorkiln.frontends.archives import path_within
from tensorkiln.ir.operations import Operation, entry_function
from tensorkiln.ir.types import DType, Type, UnknownType
from tensorkiln.triage.values import DataError, Datum, parse_value, read_file

_IO_FLAGS = "run_module_io_flags.txt"
_IO_FLAG = re.compile(r"--(input|expected[_-]output)[=\s]\s*(['\"]?)(.*)\2", re.IGNORECASE)
# Comments, and flags that only IREE has a use for. Any other may be a misspelling, and would leave an output unchecked.
_IGNORED_LINE = re.compile(
    r"\s*(#|//|--(function|module|device|parameters?|task|print|output|expected_\w+_threshold)(\b|_))", re.IGNORECASE
)


@dataclass(frozen=True)
class Interface:
    """What a model takes and gives."""

    input_names: tuple[str, ...]
    input_types: tuple[Type, ...]
    output_names: tuple[str, ...]
    output_types: tuple[Type, ...]

    @staticmethod
    def of(module: Operation) -> Interface:
        function = entry_function(module)
        arguments, results = function.body.arguments, function.attributes["function_type"].results
        return Interface(
            tuple(argument.name or f"input_{position}" for position, argument in enumerate(arguments)),
            tuple(argument.type for argument in arguments),
            function.attributes.get("tk.output_names") or tuple(f"output_{n}" for n in range(len(results))),
            function.attributes.get("tk.output_types") or results,
        )


@dataclass(frozen=True)
class DataSet:
    """`outputs` is None where only inputs are given, and an oracle has to say what is right.

    An output that is `values.IGNORED` is not checked. `thresholds` are IREE's: how far an element of an output of that
    type (F16, BF16, F32 or F64) may be off, absolutely.
    """

    name: str
    inputs: list[Datum]
    outputs: list[Datum] | None
    thresholds: Mapping[DType, float] = field(default_factory=dict)


def has_data(folder: Path) -> bool:
    return bool(_data_folders(folder)) or (folder / _IO_FLAGS).is_file()


def read_data_sets(folder: Path, interface: Interface) -> list[DataSet]:
    data_sets = [_read_numbered_files(path, interface) for path in _data_folders(folder)]
    if (folder / _IO_FLAGS).is_file():
        data_sets.append(_read_io_flags(folder, interface))
    for data in data_sets:
        for kind, given, names in (
            ("inputs", data.inputs, interface.input_names),
            ("outputs", data.outputs, interface.output_names),
        ):
            if given is not None and len(given) != len(names):
                raise DataError(f"{data.name} has {len(given)} {kind}, but the model has {len(names)}")
    return data_sets


def write_data_set(folder: Path, data: DataSet, interface: Interface) -> None:
    from tensorkiln.triage.protobuf_values import write_proto

    (folder / data.name).mkdir(parents=True, exist_ok=True)
    for kind, values, names, types in (
        ("input", data.inputs, interface.input_names, interface.input_types),
        ("output", data.outputs or (), interface.output_names, interface.output_types),
    ):
        for position, value in enumerate(values):
            contents = write_proto(value, types[position], names[position])
            (folder / data.name / f"{kind}_{position}.pb").write_bytes(contents)


def _data_folders(folder: Path) -> list[Path]:
    """The folder may be one data set itself."""
    if any(folder.glob("input_0.pb")) and not (folder / _IO_FLAGS).is_file():
        return [folder]
    found = (path for path in folder.glob("test_data_set*") if path.is_dir())
    return sorted(found, key=lambda path: (len(path.name), path.name))


def _read_numbered_files(folder: Path, interface: Interface) -> DataSet:
    def read(kind: str, types: Sequence[Type]) -> list[Datum]:
        matches = (re.fullmatch(rf"{kind}_?(\d+)\.(pb|npy)", path.name, re.IGNORECASE) for path in folder.iterdir())
        files = {int(match[1]): folder / match[0] for match in matches if match}
        missing = next((number for number in range(len(files)) if number not in files), None)
        if missing is not None:
            raise DataError(f"{folder.name} has no {kind}_{missing}.pb, but has later ones")
        return [read_file(files[number], _type_at(types, number)) for number in range(len(files))]

    return DataSet(folder.name, read("input", interface.input_types), read("output", interface.output_types) or None)


def _read_io_flags(folder: Path, interface: Interface) -> DataSet:
    inputs: list[Datum] = []
    outputs: list[Datum] = []
    for number, line in enumerate((folder / _IO_FLAGS).read_text("utf-8-sig", "replace").splitlines(), 1):
        flag = _IO_FLAG.fullmatch(line.strip().removesuffix("\\").strip())
        try:
            if flag is None and line.strip() and not _IGNORED_LINE.match(line):
                raise DataError(f"'{line.strip()[:60]!s}' is not a flag such as --input=2x3xf32=@input_0.bin")
            if flag is not None:
                is_input = flag[1].lower() == "input"
                values, types = (inputs, interface.input_types) if is_input else (outputs, interface.output_types)
                if file := re.fullmatch(r"(?:[^=]*=)?\s*@(.*)", flag[3]):
                    path_within(folder, file[1])
                values.append(parse_value(flag[3], _type_at(types, len(values)), folder))
        except (DataError, InvalidError) as error:
            raise DataError(f"{_IO_FLAGS}, line {number}: {error}") from None
    return DataSet(_IO_FLAGS, inputs, outputs or None)


def _type_at(types: Sequence[Type], position: int) -> Type:
    return types[position] if position < len(types) else UnknownType()
