"""Real PostgreSQL, Redis and S3 servers on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import httpx
import psycopg
import redis
from tests.support.programs import require


def wait_until(condition, seconds=240, ignoring=()):
    """The condition's first true value."""
    started = time.monotonic()
    deadline = started + seconds
    while True:
        try:
            if value := condition():
                return value
        except ignoring:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(min(0.01 + (time.monotonic() - started) / 20, 0.5))


# Below the range that the kernel gives to outgoing connections, so that a port is still free after a restart.
_PORTS = count(10_000 + os.getpid() % 200 * 100)


def free_port():
    while True:
        port = next(_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


class Store:
    user = None
    environment = None
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tensorkiln-store-"))
        self.port = free_port()
        self.process = None

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, env=self.environment, stdout=log, stderr=log, user=self.user
            )

    def wait(self):
        wait_until(self.answers, ignoring=(psycopg.OperationalError, redis.RedisError, httpx.TransportError))

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()
        self.wait()

    def close(self):
        if self.process:
            self.stop()
        shutil.rmtree(self.folder)


class Postgres(Store):
    # An immediate shutdown, which recovers as from a crash.
    stop_signal = signal.SIGQUIT

    def __init__(self):
        debian_folders = map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
        self._programs = Path(require("initdb", os.pathsep.join([*debian_folders, os.environ["PATH"]]))).parent
        super().__init__()
        self._names = count()
        if os.geteuid() == 0:
            self.user = "nobody"
            shutil.chown(self.folder, self.user)
        initdb = [self._programs / "initdb", "--no-sync", "--auth=trust", "--username=kiln", "--encoding=UTF8", "data"]
        subprocess.run(initdb, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def command(self):
        return [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]

    def url(self, name="postgres"):
        return f"postgresql://kiln:database-secret@127.0.0.1:{self.port}/{name}"

    def answers(self):
        with psycopg.connect(self.url()):
            return True

    def new_database(self):
        name = f"test{next(self._names)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Redis(Store):
    def __init__(self):
        self._program = require("redis-server")
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)

    def command(self):
        return [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def answers(self):
        return self.client.ping()


class S3(Store):
    def __init__(self):
        self._program = require("weed")
        super().__init__()
        self._filer_port = free_port()
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "kiln",
            "AWS_SECRET_ACCESS_KEY": "bucket-secret",
        }

    def command(self):
        ports = {"s3": self.port, "filer": self._filer_port, "master": free_port(), "volume": free_port()}
        return [
            *(self._program, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-s3", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=32"),
            *(f"-{part}.port={port}" for part, port in ports.items()),
            *(f"-{part}.port.grpc={free_port()}" for part in ports),
            *(f"-{part}.localSocket={self.folder / part}.sock" for part in ("s3", "filer")),
        ]

    def answers(self):
        """Also makes the bucket, which is a folder of the filer's, and has it take a first file."""
        first = httpx.put(f"http://127.0.0.1:{self._filer_port}/buckets/kiln/first", content=b"0" * 4096, timeout=30)
        return first.is_success and httpx.get(self.environment["AWS_ENDPOINT_URL"]).status_code == 403


class Stores:
    def __init__(self, postgres, redis, s3):
        self.postgres, self.redis, self.s3 = postgres, redis, s3

    def new_deployment(self):
        """The environment of a distributed deployment that holds nothing yet."""
        self.redis.client.flushall()
        database = self.postgres.new_database()
        return self.s3.environment | {
            "TENSORKILN_DATABASE_URL": database,
            "TENSORKILN_REDIS_URL": self.redis.url,
            "TENSORKILN_BLOB_URL": f"s3://kiln/{database.rpartition('/')[2]}",
        }


@contextmanager
def running(*kinds):
    with ExitStack() as stack:
        stores = []
        for kind in kinds:
            stores.append(kind())
            stack.callback(stores[-1].close)
            stores[-1].start()
        for store in stores:
            store.wait()
        yield stores


@contextmanager
def running_stores():
    with running(S3, Postgres, Redis) as (s3, postgres, redis):
        yield Stores(postgres, redis, s3)
