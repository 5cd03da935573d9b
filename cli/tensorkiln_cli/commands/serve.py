"""`tensorkiln serve`"""

from __future__ import annotations

from typing import Annotated

import typer

from tensorkiln_cli.operating import ConcurrencyOption, DataOption, operating


def command(
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="8000 by default. 0 takes a free one.")] = None,
    host: Annotated[str | None, typer.Option(help="127.0.0.1 by default. Any other needs a token.")] = None,
    data: DataOption = None,
    concurrency: ConcurrencyOption = None,
) -> None:
    """Serve the API. Unless TENSORKILN_REDIS_URL is set, also run its jobs."""
    with operating(port=port, host=host, data=data, concurrency=concurrency) as settings:
        from tensorkiln_service.server import serve
        from tensorkiln_workers.logs import configure_logging

        configure_logging()
        serve(settings, lambda url: print(f"Tensorkiln is serving at {url} (API docs at /docs)", flush=True))
