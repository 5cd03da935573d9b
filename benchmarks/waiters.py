"""How quickly jobs are read while event streams are open and both workers are busy."""

from __future__ import annotations

import asyncio
import gc
import json
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from tests.support.services import Process, Server, Worker, slow_model
from tests.support.stores import running_stores

STREAMS = 500
READERS = 10
READ_PAUSE_SECONDS = 0.25
SECONDS = 40
# The streams follow the oldest unfinished jobs, so those that run have many, which all move on when one ends.
FOLLOWED_JOBS = 10
# A job of a few seconds, as for a real model.
_LAYERS = 2000
_OPENING_SECONDS = 5


def waiters(folder: Path) -> Iterator[str]:
    with Server(folder, concurrency=2) as server:
        yield f"embedded: {_measure(server.wait(), [server])}"


def distributed_waiters(folder: Path) -> Iterator[str]:
    with running_stores() as stores, ExitStack() as stack:
        environment = stores.new_deployment()
        server = stack.enter_context(Server(folder / "api", environment))
        workers = [stack.enter_context(Worker(folder / name, environment)) for name in ("first", "second")]
        yield f"distributed: {_measure(server.wait(), [server, *workers])}"


class _Load:
    """It speaks HTTP by hand, since the client shares the cores with what it measures."""

    def __init__(self, port: int, ids: list[str]) -> None:
        self.delays: list[float] = []
        self.open_streams: list[int] = []
        self.running_jobs: list[int] = []
        self._port, self._ids, self._open = port, ids, 0

    async def run(self) -> None:
        streams = [asyncio.create_task(self._follow(number % FOLLOWED_JOBS)) for number in range(STREAMS)]
        await asyncio.sleep(_OPENING_SECONDS)
        others = [asyncio.create_task(work) for work in (self._sample(), *(self._read() for _ in range(READERS)))]
        ended, going = await asyncio.wait([*streams, *others], timeout=SECONDS, return_when=asyncio.FIRST_COMPLETED)
        for task in going:
            task.cancel()
        for task in ended:
            task.result()
            raise RuntimeError("the jobs ran out")

    async def _get(self, path: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode())
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        return reader, writer

    async def _fetch(self, path: str) -> bytes:
        reader, writer = await self._get(path)
        with closing(writer):
            return await reader.read()

    async def _follow(self, first: int) -> None:
        for id in self._ids[first::FOLLOWED_JOBS]:
            reader, writer = await self._get(f"/v1/jobs/{id}/events")
            self._open += 1
            with closing(writer):
                assert b'"outcome":"ok"' in await reader.read()
            self._open -= 1

    async def _read(self) -> None:
        while True:
            await asyncio.sleep(random.uniform(0, 2 * READ_PAUSE_SECONDS))
            started = time.perf_counter()
            await self._fetch(f"/v1/jobs/{random.choice(self._ids[:30])}")
            self.delays.append(time.perf_counter() - started)

    async def _sample(self) -> None:
        while True:
            self.open_streams.append(self._open)
            self.running_jobs.append(
                sum(each["busy"] for each in json.loads(await self._fetch("/v1/workers"))["items"])
            )
            await asyncio.sleep(1)


def _measure(server: Server, processes: Sequence[Process]) -> str:
    server.api.compile(slow_model(1))
    model = slow_model(_LAYERS)
    ids = [server.api.submit(model, cache="false")["id"] for _ in range(100)]
    load = _Load(server.api.base_url.port, ids)
    # A full collection in this process would count as 150 ms of every read under way.
    gc.freeze()
    asyncio.run(load.run())
    jobs = server.api.get("/v1/jobs?limit=1000").json()["items"]
    expired = sum(len(process.records("lease expired")) for process in processes)
    lost = max(expired, sum(job["attempts"] > 1 for job in jobs))
    cuts = [seconds * 1e3 for seconds in statistics.quantiles(load.delays, n=100)]
    streams, busy = map(statistics.mean, (load.open_streams, load.running_jobs))
    done = sum(job["state"] == "done" for job in jobs)
    return (
        f"{len(load.delays):,} job reads take {cuts[49]:.0f} ms, and 99% at most {cuts[98]:.0f} ms; "
        f"{lost} leases lost; on average {streams:.0f} streams open and {busy:.1f} workers busy; {done} jobs done"
    )
