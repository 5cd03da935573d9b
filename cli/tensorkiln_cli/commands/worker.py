"""`tensorkiln worker`"""

from __future__ import annotations

from tensorkiln_cli.operating import ConcurrencyOption, DataOption, operating


def command(data: DataOption = None, concurrency: ConcurrencyOption = None) -> None:
    """Run the jobs of a distributed deployment. SIGTERM lets the running ones finish."""
    with operating(data=data, concurrency=concurrency) as settings:
        from tensorkiln_workers.dispatch.fleet import run_worker
        from tensorkiln_workers.logs import configure_logging

        configure_logging()
        run_worker(settings)
