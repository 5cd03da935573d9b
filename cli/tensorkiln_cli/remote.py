"""What the commands that use a service share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

import typer

from tensorkiln.diagnostics import RejectionError
from tensorkiln.flags import Flags
from tensorkiln.flags.parsing import UsageError
from tensorkiln.targets.target import resolve_target
from tensorkiln_cli.client import Client, OnProgress, RefusedError, UnreachableError
from tensorkiln_cli.reporting import EXIT_FAULT, EXIT_UNREACHABLE, EXIT_USAGE, complain

ServerOption = Annotated[str, typer.Option(envvar="TENSORKILN_SERVER", metavar="URL", help="The service.")]
TokenOption = Annotated[
    str | None, typer.Option(envvar="TENSORKILN_TOKEN", help="Prefer the variable: others can see a command line.")
]
_TOO_LARGE = 413


@contextmanager
def connected(server: str, token: str | None, on_progress: OnProgress) -> Iterator[Client]:
    """Ends the command with the right status if the service refuses or is away."""
    try:
        with closing(Client(server, token, on_progress)) as client:
            yield client
    except RefusedError as error:
        complain(str(error))
        raise typer.Exit(EXIT_FAULT if error.status == _TOO_LARGE else EXIT_USAGE) from None
    except UnreachableError as error:
        complain(str(error))
        raise typer.Exit(EXIT_UNREACHABLE) from None


def host_fields(flags: Flags) -> dict[str, str]:
    """Tells the service that `host` means this machine."""
    try:
        host = resolve_target()
    except RejectionError as error:
        if flags.target_triple is None:
            raise UsageError(f"{error.message}; {error.help}") from None
        return {}
    return {"host_triple": host.triple, "host_cpu": host.cpu, "host_features": host.features}
