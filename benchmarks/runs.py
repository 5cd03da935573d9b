"""Times a suite as one run on the embedded service, and again from the cache: `python -m benchmarks.runs SUITE`.

Each time is that of the whole `tensorkiln test --server` command: unpacking, hashing, uploading, running and reporting.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

from tests.support.services import Server, adder, run_command, serving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a folder or an archive of cases")
    suite = parser.parse_args().suite
    with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder, serving(Path(folder), auto_reduce=True) as server:
        server.api.compile(adder(0))  # Its fork server has then started.
        for title in ("first run", "from the cache"):
            started, cpu_before = time.perf_counter(), _cpu_seconds(server)
            ended = run_command("test", suite, "--server", server.url, "--branch=main")
            seconds = time.perf_counter() - started
            assert ended.returncode in (0, 1), ended.stderr
            run = server.api.get("/v1/runs").json()["items"][0]
            counts = ", ".join(f"{count} {name}" for name, count in run["counts"].items() if count)
            cost = f"{seconds:.1f} s, and {_cpu_seconds(server) - cpu_before:.0f} s of the service's CPU time"
            print(f"{title}: {run['cases']} cases in {cost} ({counts})", flush=True)


def _cpu_seconds(server: Server) -> float:
    """With that of the jobs that have ended. Unlike the clock's time, other programs hardly change it."""
    return sum(sum(process.cpu_times()[:4]) for process in (server.process, *server.fork_servers()))


if __name__ == "__main__":
    main()
