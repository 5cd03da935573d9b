"""`tensorkiln worker`"""

from __future__ import annotations

from typing import Annotated

import typer

from tensorkiln_cli.operating import ConcurrencyOption, DataOption, operating
from tensorkiln_cli.reporting import EXIT_FAILED, complain
from tensorkiln_workers.dispatch.fleet import has_live_worker, run_worker
from tensorkiln_workers.logs import configure_logging


def command(
    data: DataOption = None,
    concurrency: ConcurrencyOption = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only tell, by the exit status, whether a worker on this host is alive.")
    ] = False,
) -> None:
    """Run the jobs of a distributed deployment. SIGTERM lets the running ones finish."""
    with operating(data=data, concurrency=concurrency) as settings:
        if not check:
            configure_logging()
            run_worker(settings)
        elif not has_live_worker(settings):
            complain("no worker on this host has a current heartbeat")
            raise typer.Exit(EXIT_FAILED)
