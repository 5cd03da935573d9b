"""Measures the service as a client sees it: `python -m benchmarks.service [MEASURE...]`.

`throughput` starts PostgreSQL, Redis and SeaweedFS, so it needs them installed.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

from sqlalchemy import insert, select
from tests.support.services import Server, Worker, adder, serving
from tests.support.stores import running_stores, wait_until

from tensorkiln_workers.settings import Settings
from tensorkiln_workers.store.database import Database
from tensorkiln_workers.store.tables import Job, JobFile, Label

STORED_JOBS = 100_000
BATCH_JOBS = 40
ROUNDS = 5
_NUMBERS = count()


def latency(folder: Path) -> Iterator[str]:
    with serving(folder) as server:

        def fetch_library(model: bytes, *, cached: bool) -> None:
            job = server.api.compile(model)
            assert (job["outcome"], job["cached"]) == ("ok", cached)
            server.api.download(job["artifacts"][0])

        fetch_library(first := adder(-1), cached=False)
        fresh = _median_ms(lambda: fetch_library(adder(next(_NUMBERS)), cached=False))
        yield f"one-node model, upload to library: {fresh:.0f} ms"
        yield f"cache hit, upload to library: {_median_ms(partial(fetch_library, first, cached=True)):.0f} ms"


def upload(folder: Path) -> Iterator[str]:
    with serving(folder) as server:
        server.api.compile(adder(0))
        with (folder / "large.onnx").open("w+b") as file:
            file.writelines([os.urandom(10**6)] * 1000)
            file.seek(0)
            sizes, is_sent = [server.process.memory_info().rss], threading.Event()

            def sample() -> None:
                while not is_sent.wait(0.01):
                    sizes.append(server.process.memory_info().rss)

            (sampler := threading.Thread(target=sample)).start()
            try:
                server.api.compile(file)
            finally:
                is_sent.set()
                sampler.join()
        yield f"1 GB upload, growth of the API's resident memory: {(max(sizes) - sizes[0]) / 1e6:.0f} MB"


def listing(folder: Path) -> Iterator[str]:
    with serving(folder) as server:
        server.api.compile(adder(0), label="branch=main")
        _multiply_job(Database(Settings(data=server.data, database_url=None, redis_url=None)))
        for query in (
            "",
            f"cursor={STORED_JOBS // 2:024x}",
            "label=branch=main",
            "label=branch=rare",
            "outcome=invalid",
            "state=done&outcome=invalid&label=branch=main",
        ):
            assert len(server.api.get(f"/v1/jobs?{query}").json()["items"]) == 50
            page = _median_ms(partial(server.api.get, f"/v1/jobs?{query}"))
            yield f"page of 50 among {STORED_JOBS:,} jobs, {query or 'newest'}: {page:.0f} ms"


def throughput(folder: Path) -> Iterator[str]:
    """In alternating rounds, with the second worker frozen or not, so that the machine's drift hits both alike."""
    with running_stores() as stores, ExitStack() as stack:
        environment = stores.new_deployment() | {"TENSORKILN_LEASE_SECONDS": "120"}
        server = stack.enter_context(Server(folder / "api", environment)).wait()
        workers = [stack.enter_context(Worker(folder / f"worker{index}", environment)) for index in range(2)]
        wait_until(lambda: all(worker.records("worker started") for worker in workers))

        def jobs_per_second(working: int) -> float:
            for worker in workers:
                worker.process.suspend()
            jobs = [server.api.submit(adder(next(_NUMBERS))) for _ in range(BATCH_JOBS)]
            started = time.perf_counter()
            for worker in workers[:working]:
                worker.process.resume()
            # The last first, so that the client costs the workers next to nothing.
            ended = [server.api.wait(job) for job in jobs[:-3:-1]]
            seconds = time.perf_counter() - started
            assert all(job["outcome"] == "ok" for job in (*ended, *map(server.api.wait, jobs)))
            return BATCH_JOBS / seconds

        jobs_per_second(2)
        rounds = [(jobs_per_second(1), jobs_per_second(2)) for _ in range(ROUNDS)]
        one, two = (statistics.median(rates) for rates in zip(*rounds, strict=True))
        ratio = statistics.median(two / one for one, two in rounds)
        yield f"one-node jobs a second: {one:.1f} on one worker, {two:.1f} on two; ratio {ratio:.2f}"


def _median_ms(action: Callable[[], object], repeats: int = 31) -> float:
    def timed() -> float:
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    return statistics.median(timed() for _ in range(repeats)) * 1e3


def _multiply_job(database: Database) -> None:
    """Copies the one stored job. One copy in a thousand has failed, and another has a rare label."""
    with database.writing(None) as session:
        [job], files, [label] = (
            session.execute(select(row.__table__)).mappings().all() for row in (Job, JobFile, Label)
        )
        ids = [f"{index:024x}" for index in range(STORED_JOBS - 1)]
        jobs = [{**job, "id": id, "outcome": "ok" if index % 1000 else "invalid"} for index, id in enumerate(ids)]
        labels = [
            {**label, "job_id": id, "value": "main" if (index + 1) % 1000 else "rare"} for index, id in enumerate(ids)
        ]
        session.execute(insert(Job), jobs)
        session.execute(insert(JobFile), [{**file, "job_id": id} for id in ids for file in files])
        session.execute(insert(Label), labels)
    database.engine.dispose()


MEASURES = {measure.__name__: measure for measure in (latency, upload, listing, throughput)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", choices=[*MEASURES, []], metavar="MEASURE", help=", ".join(MEASURES))
    for name in parser.parse_args().measures or MEASURES:
        with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
            for line in MEASURES[name](Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
