"""Two workers against one, beside what the machine gives two compilers with no service: see `benchmarks.service`."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.resources import files
from itertools import count
from pathlib import Path

import onnx
import psutil
from tests.support.services import Server, Worker, adder
from tests.support.stores import Stores, running_stores, wait_until

import tensorkiln
from tensorkiln.driver.children import map_in_children

ROUNDS = 5
_MLP = (files("tensorkiln") / "examples" / "mlp.onnx").read_bytes()
_NUMBERS = count()


class Fleet:
    def __init__(self, stack: ExitStack, stores: Stores, folder: Path) -> None:
        environment = stores.new_deployment() | {"TENSORKILN_LEASE_SECONDS": "120"}
        self._stores = stores
        self._server = stack.enter_context(Server(folder / "api", environment)).wait()
        self._workers = [stack.enter_context(Worker(folder / f"worker{index}", environment)) for index in range(2)]
        wait_until(lambda: all(worker.records("worker started") for worker in self._workers))
        self.cpu_seconds: Counter[str] = Counter()

    def jobs_per_second(self, model: bytes, batch: int, working: int) -> float:
        """The other workers are frozen. Each job has its own name, and so its own library."""
        api = self._server.api
        for worker in self._workers:
            worker.process.suspend()
        jobs = [api.submit(model, flags=f"--name=model{next(_NUMBERS)}") for _ in range(batch)]
        self.cpu_seconds.subtract(self._cpu_so_far())
        started = time.perf_counter()
        for worker in self._workers[:working]:
            worker.process.resume()
        # The last first, so that the client costs the workers next to nothing.
        ended = [api.wait(job) for job in jobs[:-3:-1]]
        seconds = time.perf_counter() - started
        self.cpu_seconds.update(self._cpu_so_far())
        assert all(job["outcome"] == "ok" and not job["cached"] for job in (*ended, *map(api.wait, jobs)))
        return batch / seconds

    def _cpu_so_far(self) -> dict[str, float]:
        stores = {name: psutil.Process(store.process.pid) for name, store in vars(self._stores).items()}
        return {
            "sandbox": sum(_family_cpu(server) for worker in self._workers for server in worker.fork_servers()),
            "worker": sum(sum(worker.process.cpu_times()[:2]) for worker in self._workers),
            **{name: _family_cpu(process) for name, process in (stores | {"api": self._server.process}).items()},
        }


def throughput(folder: Path) -> Iterator[str]:
    with running_stores() as stores, ExitStack() as stack:
        fleet = Fleet(stack, stores, folder)
        for name, model, batch in (("one-node model", adder(1), 24), ("example MLP", _MLP, 12)):
            fleet.jobs_per_second(model, 4, 2)
            fleet.cpu_seconds.clear()
            _compile(folder, model, 0)
            served, bare = _compare(
                [partial(fleet.jobs_per_second, model, batch), partial(_compilations_per_second, folder, model, batch)]
            )
            yield f"{name}, jobs a second: {served}"
            yield f"  with no service: {bare}"
            jobs = 2 * ROUNDS * batch
            parts = (f"{part} {seconds * 1e3 / jobs:.0f}" for part, seconds in fleet.cpu_seconds.items())
            yield f"  CPU ms for each job: {', '.join(parts)}"


def _compare(rates: Sequence[Callable[[int], float]]) -> Iterator[str]:
    """In alternating rounds, so that the machine's drift hits all alike."""
    rounds = [[(rate(1), rate(2)) for rate in rates] for _ in range(ROUNDS)]
    for pairs in zip(*rounds, strict=True):
        one, two = map(statistics.median, zip(*pairs, strict=True))
        yield f"{one:.1f} on one worker, {two:.1f} on two; ratio {statistics.median(b / a for a, b in pairs):.2f}"


def _compilations_per_second(folder: Path, model: bytes, batch: int, working: int) -> float:
    started = time.perf_counter()
    ended = map_in_children(partial(_compile, folder, model), range(batch), jobs=working, timeout=lambda _: None)
    assert [death for _, death in ended] == [None] * batch
    return batch / (time.perf_counter() - started)


def _compile(folder: Path, model: bytes, number: int) -> None:
    tensorkiln.compile(onnx.load_from_string(model), folder / f"{number}.so", ["--target-cpu=x86-64-v3"])


def _family_cpu(process: psutil.Process) -> float:
    return sum(sum(member.cpu_times()[:4]) for member in (process, *process.children(recursive=True)))
