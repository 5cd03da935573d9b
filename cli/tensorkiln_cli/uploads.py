"""What a service needs of a case, to judge it as this machine would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import typer

from tensorkiln.diagnostics import Location, RejectionError
from tensorkiln.diagnostics.rendering import render_text
from tensorkiln.flags import Flags
from tensorkiln.flags.parsing import UsageError, format_flags
from tensorkiln_cli.reporting import exit_status, say, warn

if TYPE_CHECKING:
    from tensorkiln.triage.cases import Case
    from tensorkiln.triage.cases.listing import Files


@contextmanager
def job_files(model: Path, test_data: Path | None, flags: Flags) -> Iterator[dict[str, Path]]:
    """The model comes first. Test data goes along only where the job will read it. Unpacked files go at the end."""
    from tensorkiln.frontends.archives import is_archive
    from tensorkiln.triage.cases import open_case, with_local_calibration

    if test_data is None and flags.calibration_data is None and model.is_file() and is_archive(model):
        yield {model.name: model}
        return
    case = with_local_calibration(open_case(model, test_data), flags)
    try:
        case.flags_under(flags)
        whole = [split.flags for split in case.splits(flags)]
        data = _data_of(case) if any(each.validate_ or each.emit_bundle for each in whole) else {}
        for each in whole:
            data = data | _samples_of(case, each)
    except RejectionError as rejection:
        say(render_text([rejection.at(Location(model.name))]))
        raise typer.Exit(exit_status(rejection.outcome)) from None
    settings = [case.settings_file] if case.settings_file else []
    if fault := _unsendable(case, [*data.values(), *settings], [model, *filter(None, [test_data]), *_named_in(flags)]):
        raise UsageError(f"the case cannot be sent, because {fault}")
    yield _by_name(case, data)


def flags_to_send(flags: Flags) -> list[str]:
    """Where the samples lie on this machine is nothing to the service, and must not count in its cache's key."""
    from tensorkiln.triage.cases.names import CALIBRATION

    return format_flags(flags.overridden_by(Flags(calibration_data=CALIBRATION)) if flags.calibration_data else flags)


def case_files(case: Case, roots: Sequence[Path], flags: Flags) -> dict[str, Path]:
    """A case that cannot be sent whole is sent empty, and so fails."""
    from tensorkiln.triage.cases import with_local_calibration
    from tensorkiln.triage.cases.settings import SettingsError

    if case.refusal is None and (case := with_local_calibration(case, flags)).refusal is not None:
        raise UsageError(case.refusal.message)
    try:
        files = _by_name(case, _data_of(case) | _samples_of(case, None))
    except SettingsError:
        files = _by_name(case, {})  # The service will say what is wrong with them.
    except RejectionError as rejection:
        warn(f"{case.name} is not sent: {rejection.message}")
        return {}
    if case.refusal is not None and not case.model.exists():
        del files[case.model_name]
    if fault := _unsendable(case, list(files.values()), [*roots, *_named_in(flags)]):
        warn(f"{case.name} is not sent, because {fault}")
        return {}
    return files


def _data_of(case: Case) -> Files:
    from tensorkiln.triage.cases.reading import files_to_read

    return files_to_read(case)


def _samples_of(case: Case, flags: Flags | None) -> Files:
    if (files := case.calibration_files(flags)) is None:
        return {}
    from tensorkiln.triage.cases.names import CALIBRATION
    from tensorkiln.triage.cases.samples import may_hold_samples

    # With no array among them, any one of them lets the service say so.
    sent = list(filter(may_hold_samples, files)) or list(files)[:1]
    is_given = case.given_calibration is not None
    return {PurePosixPath(CALIBRATION, *name.parts[1:]) if is_given else name: files[name] for name in sent}


def _named_in(flags: Flags) -> list[Path]:
    return [Path(flags.calibration_data)] if flags.calibration_data else []


def _by_name(case: Case, data: Files) -> dict[str, Path]:
    from tensorkiln.triage.cases.names import SETTINGS
    from tensorkiln.triage.cases.opening import joined
    from tensorkiln.triage.cases.weights import weight_files

    model = PurePosixPath(case.model_name)
    above = model.parents[len(case.model.relative_to(case.model_file.root).parts) - 1]
    files = {model: case.model}
    files |= {above / path.relative_to(case.model_file.root): path for path in weight_files(case.model_file)}
    if case.settings_file is not None:
        is_beside = case.settings_file.parent == case.model.parent
        files[model.with_name(SETTINGS) if is_beside else PurePosixPath(SETTINGS)] = case.settings_file
    rest = {name: path for name, path in data.items() if files.get(name) != path}
    return {str(name): path for name, path in joined(files, rest).items()}


def _unsendable(case: Case, paths: Sequence[Path], roots: Sequence[Path]) -> str | None:
    """A link that leaves the `roots`, which the user named, could name any file on this machine."""
    inside = [(root if root.is_dir() else root.absolute().parent).resolve() for root in roots]
    named = {root.resolve() for root in roots}
    for path in (case.came_in_archive(each) or each for each in paths):
        if not path.is_file():
            return f"{path} links to no file"
        if path.resolve() not in named and not any(map(path.resolve().is_relative_to, inside)):
            return f"{path} links to a file outside the paths that were given"
    return None
