"""What the commands that run or manage a deployment share."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from pydantic_settings import SettingsError

from tensorkiln.flags.parsing import UsageError
from tensorkiln_cli.reporting import EXIT_UNREACHABLE, complain
from tensorkiln_workers.refusals import RefusalError, UnavailableError
from tensorkiln_workers.settings import Settings

DataOption = Annotated[
    Path | None,
    typer.Option(file_okay=False, help="The data folder. By default TENSORKILN_DATA or ~/.local/share/tensorkiln."),
]
ConcurrencyOption = Annotated[int | None, typer.Option(min=1, help="Jobs at once. By default one a core, up to 8.")]


@contextmanager
def operating(**options: Any) -> Iterator[Settings]:
    """The settings, with the options that were given laid over the environment."""
    if os.name != "posix":
        raise UsageError("the service needs Linux or macOS; on Windows, run it under WSL or Docker")
    try:
        settings = Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        raise UsageError("; ".join(map(_describe, error.errors()))) from None
    except SettingsError:
        # Its own text might quote a secret.
        raise UsageError('TENSORKILN_WEBHOOKS must be JSON, as in {"https://…": "whsec_…"}') from None
    try:
        yield settings
    except UnavailableError as error:
        complain(f"{error}: {error.__cause__}")
        raise typer.Exit(EXIT_UNREACHABLE) from None
    except RefusalError as error:
        raise UsageError(str(error)) from None


def _describe(fault: Any) -> str:
    reason = fault["msg"].removeprefix("Value error, ")
    return f"TENSORKILN_{fault['loc'][0].upper()}: {reason}" if fault["loc"] else str(reason)
