"""Jobs keep coming while processes and stores are killed. FAULT_RUN_JOBS=1000 makes the long run."""

import hashlib
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count, cycle

import httpx
import numpy as np
from sqlalchemy import text
from tests.support.services import Server, Worker, adder, assert_problem, serving
from tests.support.stores import wait_until

import tensorkiln
from tensorkiln_workers.settings import Settings
from tensorkiln_workers.store.database import Database

JOBS = int(os.environ.get("FAULT_RUN_JOBS", 60))
ROUNDS = max(1, JOBS // 200)
CLIENTS = 6
# A round may hit one job with each of its faults.
SETTINGS = {"lease_seconds": 4, "max_attempts": 6}

# The database itself notes each time that a job is made done, whoever does it.
AUDIT = {
    "sqlite": [
        "CREATE TABLE completions (job_id text)",
        """CREATE TRIGGER audit AFTER UPDATE OF ended_at ON jobs WHEN NEW.state = 'done'
           BEGIN INSERT INTO completions VALUES (NEW.id); END""",
    ],
    "postgresql": [
        "CREATE TABLE completions (job_id text)",
        """CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN INSERT INTO completions VALUES (NEW.id); RETURN NULL; END'""",
        """CREATE TRIGGER audit AFTER UPDATE OF ended_at ON jobs FOR EACH ROW WHEN (NEW.state = 'done')
           EXECUTE FUNCTION audit()""",
    ],
}


class FaultRun:
    def __init__(self, servers, jobs):
        self.servers, self.jobs = servers, jobs
        self.done, self.interrupted, self.cut_requests = {}, [], []
        self.is_over = False
        environment = servers[0].environment
        self.database = Database(
            Settings(data=servers[0].data, database_url=environment.get("TENSORKILN_DATABASE_URL"))
        )
        with self.database.writing(None) as session:
            for statement in AUDIT[self.database.engine.name]:
                session.execute(text(statement))

    def query(self, sql):
        with self.database.reading() as session:
            return session.scalars(text(sql)).all()

    def run(self, faults):
        """Clients keep submitting until every fault has struck, even if that takes more jobs than planned."""
        numbers = count()

        def client():
            while (number := next(numbers)) < self.jobs or not self.is_over:
                self.done[number] = wait_until(partial(self._ask, number, count(number)))

        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(client) for _ in range(CLIENTS)]
            try:
                for index, fault in enumerate(faults, 1):
                    share = max(index * self.jobs // (len(faults) + 1), len(self.done) + 1)
                    wait_until(lambda share=share: len(self.done) >= share)
                    fault()
            finally:
                self.is_over = True
        for each in clients:
            each.result()

    def _ask(self, number, turns):
        server = self.servers[next(turns) % len(self.servers)]
        try:
            response = server.api.offer(adder(number), headers={"Idempotency-Key": str(number), "Prefer": "wait=5"})
        except httpx.ConnectError:
            return None
        except httpx.TransportError:
            self.cut_requests.append(number)
            return None
        assert response.status_code in (200, 202, 503), response.text
        return response.json() if response.status_code == 200 else None

    def kill_mid_job(self, process):
        """Freezes the process to see that it holds a running job, and only then kills it."""
        held = f"""SELECT jobs.id FROM jobs JOIN workers ON worker = workers.id
                   WHERE state = 'running' AND pid = {process.process.pid}"""

        def is_caught():
            process.process.suspend()
            # The second look lets a commit that was already on its way arrive.
            if jobs := self.query(held) and self.query(held):
                self.interrupted += jobs
                return True
            process.process.resume()
            return False

        wait_until(is_caught)
        process.kill()
        process.start()

    def kill_mid_request(self, server):
        def is_cut():
            before = len(self.cut_requests)
            served = len(server.records("job accepted"))
            wait_until(lambda: len(server.records("job accepted")) > served)
            server.kill()
            server.start()
            server.wait()
            return len(self.cut_requests) > before

        wait_until(is_cut)

    def verify(self, folder):
        ids = sorted(job["id"] for job in self.done.values())
        assert len(ids) >= self.jobs
        assert sorted(self.query("SELECT id FROM jobs")) == ids
        assert sorted(self.query("SELECT job_id FROM completions")) == ids
        attempts = {job["id"]: job["attempts"] for job in self.done.values()}
        assert all(attempts[job_id] > 1 for job_id in self.interrupted)
        api, x = self.servers[0].wait().api, np.arange(4, dtype=np.float32)
        for number, job in self.done.items():
            assert job["outcome"] == "ok", job["diagnostics"]
            [artifact] = job["artifacts"]
            library = api.download(artifact)
            assert hashlib.sha256(library).hexdigest() == artifact["sha256"]
            (folder / f"{number}.so").write_bytes(library)
            np.testing.assert_array_equal(tensorkiln.load(folder / f"{number}.so", threads=1).run([x])[0], x + number)
        print(
            f"{len(ids)} jobs; {len(self.interrupted)} killed mid-job; {len(self.cut_requests)} requests cut; "
            f"jobs by attempts: {dict(sorted(Counter(attempts.values()).items()))}"
        )
        self.database.engine.dispose()


def test_a_fleet_does_every_accepted_job_exactly_once(stores, tmp_path):
    environment = stores.new_deployment()
    with ExitStack() as stack:
        servers = [stack.enter_context(Server(tmp_path / f"api{n}", environment, **SETTINGS)) for n in range(2)]
        workers = [stack.enter_context(Worker(tmp_path / f"worker{n}", environment, **SETTINGS)) for n in range(3)]
        run = FaultRun([server.wait() for server in servers], JOBS)
        next_server, next_worker = cycle(servers), cycle(workers)
        faults = [
            lambda: run.kill_mid_job(next(next_worker)),
            stores.redis.client.flushall,
            lambda: run.kill_mid_request(next(next_server)),
            stores.redis.restart,
            lambda: run.kill_mid_job(next(next_worker)),
            stores.postgres.restart,
        ]
        run.run(faults * ROUNDS)
        run.verify(tmp_path)

        # With no other job to bring a ticket, only the sweep can save this one.
        stores.redis.stop()
        assert_problem(servers[0].api.get("/readyz"), 503, "Redis")
        stranded = servers[0].api.submit(adder(-1))
        stores.redis.start()
        assert servers[1].api.wait(stranded)["outcome"] == "ok"


def test_the_embedded_service_does_too(tmp_path):
    with serving(tmp_path, **SETTINGS) as server:
        run = FaultRun([server], JOBS // 3)
        run.run([partial(run.kill_mid_job, server)] * 2 * ROUNDS)
        run.verify(tmp_path)
        assert run.cut_requests
        assert len([folder for folder in (server.data / "scratch").iterdir() if folder.is_dir()]) == 1
