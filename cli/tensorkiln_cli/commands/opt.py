"""`tensorkiln opt`"""

from __future__ import annotations

import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tensorkiln.flags.parsing import RunLine, parse_flags, parse_run_line
from tensorkiln.flags.parsing.parser import is_pasted_line
from tensorkiln_cli.reporting import DiagnosticsFormat, DiagnosticsFormatOption, exit_status, show_diagnostics, warn


def _switch(name: str, help: str) -> typer.models.OptionInfo:
    """MLIR's tools take one hyphen as well as two."""
    option: typer.models.OptionInfo = typer.Option(f"--{name}/--no-{name}", f"-{name}", help=help, show_default=False)
    return option


def command(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, allow_dash=True, help="MLIR, or - to read it.")],
    passes: Annotated[str | None, typer.Option(help="The passes to run, with commas between.")] = None,
    split_input_file: Annotated[bool | None, _switch("split-input-file", "Take each // ----- part alone.")] = None,
    verify_diagnostics: Annotated[bool | None, _switch("verify-diagnostics", "Check expected-* comments.")] = None,
    allow_unregistered_dialect: Annotated[
        bool | None, _switch("allow-unregistered-dialect", "Accept any operation in generic form.")
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", dir_okay=False, help="Print to this file.")] = None,
    diagnostics_format: DiagnosticsFormatOption = DiagnosticsFormat.TEXT,
) -> None:
    """Parse, verify, run passes and print. The file's RUN line supplies what the command line does not."""
    from tensorkiln.driver.opt import PASS_NAMES, Overrides, optimise_file
    from tensorkiln_cli.dumps import DumpWriter

    pasted = next((parse_run_line(word, PASS_NAMES) for word in context.args if is_pasted_line(word)), None)
    parsed = parse_flags([word for word in context.args if pasted is None or not is_pasted_line(word)])
    chosen = _choose_passes(passes, PASS_NAMES)
    for warning in (warning for source in (pasted, parsed, chosen) if source for warning in source.warnings):
        warn(warning)
    overrides = Overrides(
        parsed.flags,
        chosen.passes if chosen else None,
        split_input_file,
        verify_diagnostics,
        allow_unregistered_dialect,
        pasted,
    )
    with tempfile.TemporaryDirectory() as scratch:
        if file == Path("-"):
            file = Path(scratch, "stdin.mlir")
            with file.open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        result = optimise_file(file, overrides, DumpWriter(parsed.flags, None, file))
        if output is not None and output != Path("-") and result.text:
            output.write_text(result.text, "utf-8")
        # With JSON or SARIF, standard output is theirs.
        elif diagnostics_format is DiagnosticsFormat.TEXT:
            sys.stdout.buffer.write(result.text.encode())
            sys.stdout.flush()
        show_diagnostics(result.diagnostics, diagnostics_format, file)
    raise typer.Exit(exit_status(result.outcome))


def _choose_passes(passes: str | None, known: tuple[str, ...]) -> RunLine | None:
    return None if passes is None else parse_run_line(shlex.join(["mlir-opt", f"--passes={passes}"]), known)
