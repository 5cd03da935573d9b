"""A case's test data. Every file that looks like some is read, or else named in an error."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from tensorkiln.data.datasets import DataSet, Interface
from tensorkiln.data.values import DataError
from tensorkiln.diagnostics import RejectionError
from tensorkiln.frontends.sections import Section
from tensorkiln.ir.operations import Operation, entry_function
from tensorkiln.triage.cases.case import Case
from tensorkiln.triage.cases.contents import is_flag_file
from tensorkiln.triage.cases.flag_files import FlagFile, RunLineFlags
from tensorkiln.triage.cases.listing import TOP, Files
from tensorkiln.triage.cases.names import INPUT, OUTPUT, RAW_SUFFIXES, SETTINGS, listed
from tensorkiln.triage.cases.npz_files import read_npz
from tensorkiln.triage.cases.ports import Ports, Saved, Side, place_of_file, side_of
from tensorkiln.triage.cases.run_lines import stated_runs
from tensorkiln.triage.cases.streams import read_only_value

_SIDE_OR_FILLER = re.compile(rf"(?<![a-z])({OUTPUT}|{INPUT}|data|test|files|npy|pb|bin)(?![a-z])|[\W_]", re.IGNORECASE)


def read_data_sets(case: Case, module: Operation) -> list[DataSet]:
    """None at all only if the case has no data. Raises `DataError`."""
    try:
        files = case.data_files
    except RejectionError as rejection:
        raise DataError(rejection.message) from None
    interface = Interface.of(module)
    flag_files = [FlagFile(name, case.files) for name, path in files.items() if is_flag_file(name, path)]
    named = {name for flag_file in flag_files for name in flag_file.named_files()}
    rest = {name: path for name, path in files.items() if name not in named and not is_flag_file(name, path)}
    # Of two files that would then have one name, neither may be lost.
    nearer = {case.from_model(name): path for name, path in rest.items()}
    data_sets = _read_saved_values(nearer if len(nearer) == len(rest) else rest, Ports(interface), case.model.stem)
    read_text = case.model_file.read_text if case.model_file.suffix == ".mlir" else str
    return data_sets + [_read_flags(flag_file, module, read_text) for flag_file in flag_files]


def read_stated_runs(section: Section, file: str, module: Operation) -> list[DataSet]:
    """Those of an MLIR file's own RUN lines. Raises `DataError`."""
    runs = (RunLineFlags(PurePosixPath(file), line, flags) for line, flags in stated_runs(section))
    return [_read_flags(run, module, lambda: section.text) for run in runs]


def files_to_read(case: Case) -> Files:
    """All that `read_data_sets` opens or complains of. Raises a `RejectionError`."""
    flag_files = (FlagFile(name, case.files) for name, path in case.data_files.items() if is_flag_file(name, path))
    return case.data_files | {name: path for each in flag_files for name, path in each.named_files().items()}


def _read_flags(flags: FlagFile, module: Operation, read_text: Callable[[], str]) -> DataSet:
    interface = Interface.of(module)
    data, function = flags.read(interface)
    data = interface.completed(data) if len(data.inputs) >= interface.required_count else data
    _check_counts(data, interface)
    _check_function(function, data.name, module, read_text)
    return data


def _read_saved_values(files: Files, ports: Ports, model: str) -> list[DataSet]:
    """Each folder is a data set, and so is each `.npz` file that holds both inputs and outputs."""
    groups: dict[PurePosixPath, list[Saved]] = defaultdict(list)
    unused: list[str] = []
    for name, path in files.items():
        folder, within = _home_of(name)
        found = list(_values_in(name, path, ports, model, within))
        saved = [each for each in found if isinstance(each, Saved)]
        unused += [each for each in found if isinstance(each, str)]
        groups[name if len({each.place.side for each in saved}) > 1 else folder] += saved
    if unused:
        ports_named = f"{listed(ports.names['input']) or 'nothing'} and gives {listed(ports.names['output'])}"
        raise DataError(
            f"{listed(unused)} {'looks' if len(unused) == 1 else 'look'} like test data, but could not be used",
            f"the model takes {ports_named}; name each .npy or .pb file after one of these, or input_N or output_N, "
            f"or list it under `ignore` in the one {SETTINGS} beside the model",
        )
    return [_data_set(name, saved, ports) for name, saved in groups.items()]


def _home_of(name: PurePosixPath) -> tuple[PurePosixPath, Side | None]:
    """Folders such as `inputs` and `expected` are the two halves of one data set."""
    sides = [side_of(part) for part in name.parent.parts]
    at = next((at for at in reversed(range(len(sides))) if sides[at]), None)
    if at is None:
        return name.parent, None
    parts = list(name.parent.parts)
    parts[at] = _SIDE_OR_FILLER.sub("", parts[at])
    return PurePosixPath(*parts), sides[at]


def _values_in(name: PurePosixPath, path: Path, ports: Ports, model: str, within: Side | None) -> Iterator[Saved | str]:
    """A text is the name of what has no place."""
    suffix = name.suffix.lower()
    stem = re.sub(rf"^({re.escape(model)}|test|sample|example)[\W_]+", "", name.stem, flags=re.IGNORECASE)
    if suffix == ".npz":
        yield from read_npz(name, path, ports, stem, within)
        return
    place = place_of_file(name, path, ports, stem, within)
    if place is None or suffix not in (".npy", ".pb", *RAW_SUFFIXES):
        yield str(name)
    else:
        yield Saved(str(name), place, partial(read_only_value, path, str(name)))


def _data_set(folder: PurePosixPath, saved: list[Saved], ports: Ports) -> DataSet:
    inputs, outputs = ([each for each in saved if each.place.side == side] for side in ("input", "output"))
    name = "the case's folder" if folder == TOP else str(folder)
    if outputs and not inputs and ports.interface.required_count:
        raise DataError(f"{name} has no inputs to go with {listed(each.source for each in outputs)}")
    given = ports.arrange("input", inputs, name)
    return ports.interface.completed(DataSet(name, given, ports.arrange("output", outputs, name) if outputs else None))


def _check_counts(data: DataSet, interface: Interface) -> None:
    for kind, given, names in (
        ("inputs", data.inputs, interface.input_names),
        ("outputs", data.outputs, interface.output_names),
    ):
        if given is not None and len(given) != len(names):
            raise DataError(f"{data.name} has {len(given)} {kind}, but the model has {len(names)}")


def _check_function(function: str | None, source: str, module: Operation, read_text: Callable[[], str]) -> None:
    """Importers name an ONNX graph as they like, so only another function of the same file is a contradiction."""
    compiled = entry_function(module).attributes["sym_name"]
    if function in (None, compiled):
        return
    if re.search(rf'\bfunc\b[^@\n]*@"?{re.escape(str(function))}"?\s*\(', read_text()):
        raise DataError(
            f"{source} is for the function @{function}, but @{compiled} was compiled; give --entry={function}"
        )
