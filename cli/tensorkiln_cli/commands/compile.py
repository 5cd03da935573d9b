"""`tensorkiln compile`"""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from tensorkiln.diagnostics import Diagnostic, Location, Outcome
from tensorkiln.flags import Flags
from tensorkiln_cli.compiler_flags import read_flags
from tensorkiln_cli.libraries import (
    BundleOption,
    DumpFolderOption,
    ModelArgument,
    OutputOption,
    TestDataOption,
    prepare_output,
)
from tensorkiln_cli.progress import progress
from tensorkiln_cli.reporting import (
    DiagnosticsFormat,
    DiagnosticsFormatOption,
    exit_status,
    say,
    show_diagnostics,
    show_split,
    timing_table,
)

if TYPE_CHECKING:
    from tensorkiln.driver.splits import Split
    from tensorkiln.triage.cases import Case


def command(
    context: typer.Context,
    model: ModelArgument,
    output: OutputOption = None,
    bundle: BundleOption = None,
    diagnostics_format: DiagnosticsFormatOption = DiagnosticsFormat.TEXT,
    dump_dir: DumpFolderOption = None,
    test_data: TestDataOption = None,
) -> None:
    """Compile a model to a native library."""
    flags = read_flags(context.args)
    if test_data:
        flags = flags.overridden_by(Flags(validate=True))
    from tensorkiln.driver.splits import split_folder, split_output
    from tensorkiln.triage.cases import open_case, with_local_calibration

    case = with_local_calibration(open_case(model, test_data), flags)
    splits = case.splits(flags)
    outcomes: list[Outcome] = []
    diagnostics: list[Diagnostic] = []
    with tempfile.TemporaryDirectory() as scratch:
        kept = prepare_output(model, output)
        for split in splits:
            dumps, bundled = (split_folder(folder, split, len(splits)) for folder in (dump_dir, bundle))
            library = split_output(kept or Path(scratch, "model.so"), split, len(splits))
            outcome, found = _supervise(split, model, library, dumps, case, bundled)
            outcomes.append(outcome)
            diagnostics += found
    show_diagnostics(diagnostics, diagnostics_format, case.model)
    if len(splits) > 1:
        for split, outcome in zip(splits, outcomes, strict=True):
            made = (
                split_output(kept, split, len(splits)) if kept and outcome in (Outcome.OK, Outcome.UNCHECKED) else None
            )
            show_split(split.number, split.line, outcome, made)
    raise typer.Exit(max(map(exit_status, outcomes)))


def _supervise(
    split: Split, model: Path, output: Path, dump_dir: Path | None, case: Case, bundle: Path | None
) -> tuple[Outcome, list[Diagnostic]]:
    """Compiles in a child process, so that even a signal inside LLVM ends as a diagnostic."""
    from tensorkiln.driver.children import Death, Stage, call_in_child
    from tensorkiln_cli.dumps import wants_dumps

    with progress(f"Compiling {model.name}") as shown:

        def watch(stage: Stage) -> None:
            shown.update(": ".join(filter(None, [stage.name, stage.detail])), stage.position, stage.total)

        is_dumping = wants_dumps(split.flags) and dump_dir is None
        work = partial(_compile, split, output, dump_dir, case, bundle)
        result = call_in_child(work, watch=None if is_dumping else watch)
    if isinstance(result, Death):
        return result.outcome, [result.at(Location(model.name))]
    outcome, diagnostics, summary = result
    for line in summary:
        say(line)
    return outcome, diagnostics


def _compile(
    split: Split, output: Path, dump_dir: Path | None, case: Case, bundle: Path | None
) -> tuple[Outcome, list[Diagnostic], list[str]]:
    from tensorkiln.building.builds import build_split
    from tensorkiln_cli.dumps import DumpWriter

    build = build_split(split, output, DumpWriter(split.flags, dump_dir, output), bundle=bundle, case=case)
    summary = timing_table(build.report.timings) if split.flags.time_passes else []
    if build.report.precision:
        from tensorkiln.triage.results.precision_reports import PrecisionReport

        summary += PrecisionReport.model_validate(build.report.precision).describe()
    summary += build.validation.summarise().describe() if build.validation else []
    return build.outcome, list(build.diagnostics), summary
