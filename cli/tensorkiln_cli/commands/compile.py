"""`tensorkiln compile`"""

from __future__ import annotations

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tensorkiln.diagnostics import Diagnostic, Location, Outcome
from tensorkiln.flag_parsing import UsageError
from tensorkiln.flags import Flags
from tensorkiln_cli.compiler_flags import read_flags
from tensorkiln_cli.progress import progress
from tensorkiln_cli.reporting import DiagnosticsFormat, DiagnosticsFormatOption, exit_status, say, show_diagnostics

if TYPE_CHECKING:
    from tensorkiln.report import PassTime
    from tensorkiln.splits import Split

BundleOption = Annotated[
    Path | None,
    typer.Option(
        file_okay=False, help="Also write both libraries, a header, an example and a manifest to this folder."
    ),
]


def command(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(exists=True, help="ONNX or MLIR, or a folder or archive that holds one.")],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", dir_okay=False, help="The library. MODEL's name with .so by default."),
    ] = None,
    bundle: BundleOption = None,
    diagnostics_format: DiagnosticsFormatOption = DiagnosticsFormat.TEXT,
    dump_dir: Annotated[
        Path | None, typer.Option(file_okay=False, help="Write each dump to a file here, not to standard error.")
    ] = None,
    test_data: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="Validate against this case folder. With --validate alone, MODEL's own."
        ),
    ] = None,
) -> None:
    """Compile a model to a native library."""
    flags = read_flags(context.args)
    if test_data:
        flags = flags.overridden_by(Flags(validate=True))
    from tensorkiln.splits import read_splits, split_folder, split_output

    splits = read_splits(model, flags)
    outcomes: list[Outcome] = []
    diagnostics: list[Diagnostic] = []
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "model.so") if output == Path(os.devnull) else prepare_output(model, output)
        for split in splits:
            dumps, bundled = (split_folder(folder, split, len(splits)) for folder in (dump_dir, bundle))
            library = split_output(output, split, len(splits))
            outcome, found = _supervise(split, model, library, dumps, test_data, bundled)
            outcomes.append(outcome)
            diagnostics += found
    show_diagnostics(diagnostics, diagnostics_format, model)
    if len(splits) > 1:
        for split, outcome in zip(splits, outcomes, strict=True):
            made = f", {split_output(output, split, len(splits))}" if outcome is Outcome.OK else ""
            say(f"split {split.number} (line {split.line}): {outcome}{made}")
    raise typer.Exit(max(map(exit_status, outcomes)))


def prepare_output(model: Path, output: Path | None) -> Path:
    output = output or Path(model.resolve().name).with_suffix(".so")
    if output.exists() and (not output.is_file() or output.samefile(model)):
        raise UsageError(
            f"cannot write the library to '{output}': it is {'the model' if output.is_file() else 'no file'}"
        )
    output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output.parent, os.W_OK):
        raise UsageError(f"cannot write the library to '{output}': its folder is read-only")
    return output


def _supervise(
    split: Split, model: Path, output: Path, dump_dir: Path | None, data: Path | None, bundle: Path | None
) -> tuple[Outcome, list[Diagnostic]]:
    """Compiles in a child process, so that even a signal inside LLVM ends as a diagnostic."""
    from tensorkiln.triage.children import Death, Stage, call_in_child
    from tensorkiln_cli.dumps import wants_dumps

    with progress(f"Compiling {model.name}") as shown:

        def watch(stage: Stage) -> None:
            shown.update(stage.name, stage.position, stage.total)

        is_dumping = wants_dumps(split.flags) and dump_dir is None
        work = partial(_compile, split, output, dump_dir, data, bundle)
        result = call_in_child(work, watch=None if is_dumping else watch)
    if isinstance(result, Death):
        return result.outcome, [result.at(Location(model.name))]
    outcome, diagnostics, summary = result
    for line in summary:
        say(line)
    return outcome, diagnostics


def _compile(
    split: Split, output: Path, dump_dir: Path | None, data: Path | None, bundle: Path | None
) -> tuple[Outcome, list[Diagnostic], list[str]]:
    from tensorkiln.building import build_split
    from tensorkiln_cli.dumps import DumpWriter

    build = build_split(split, output, DumpWriter(split.flags, dump_dir, output), bundle=bundle, test_data=data)
    summary = timing_table(build.report.timings) if split.flags.time_passes else []
    summary += build.validation.summarise().describe() if build.validation else []
    return build.outcome, list(build.diagnostics), summary


def timing_table(timings: tuple[PassTime, ...]) -> list[str]:
    total = sum(timing.seconds for timing in timings)
    rows = [*((timing.pass_name, timing.seconds) for timing in timings), ("total", total)]
    return [f"{seconds * 1e3:10.1f} ms {seconds / (total or 1):7.1%}  {name}" for name, seconds in rows]
