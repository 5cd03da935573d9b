"""Real `serve` and `worker` processes, and a user's view of them."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import cache
from tempfile import NamedTemporaryFile

import httpx
import psutil
from sqlalchemy import delete
from tests.support.forking import Forked, can_fork
from tests.support.models import text_model
from tests.support.stores import free_port, wait_until

from tensorkiln_workers.deployment import open_database
from tensorkiln_workers.settings import Settings
from tensorkiln_workers.store.group_tables import Group, Observation
from tensorkiln_workers.store.run_tables import Run
from tensorkiln_workers.store.tables import Job
from tensorkiln_workers.store.tokens import Scope, create_token

COMMAND = [sys.executable, "-m", "tensorkiln_cli"]
WAIT = {"Prefer": "wait=120"}


def adder(number):
    """A one-node model that differs for each number."""
    text = f"(float[4] x) => (float[4] y) <float k = {{{number}}}> {{ y = Add(x, k) }}"
    return text_model(text).SerializeToString()


@cache
def slow_model(layers=5000):
    """It takes many seconds to compile, so that a test can act while it runs."""
    nodes = "\n".join(f"x{index + 1} = Softmax<axis = {index % 2}>(x{index})" for index in range(layers))
    return text_model(f"(float[3, 5] x0) => (x{layers}) {{ {nodes} }}").SerializeToString()


def user_environment(**variables):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("TENSORKILN_", "AWS_"))}
    return kept | {name: os.environ[name] for name in ["TENSORKILN_CACHE_DIR"] if name in os.environ} | variables


def starting_with(code, folder):
    """The environment in which Python runs `code` first, also in a fork server."""
    (folder / "site").mkdir(parents=True)
    (folder / "site" / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder / "site")}


def run_command(*arguments, cwd=None, **variables):
    words, environment = [*COMMAND, *map(str, arguments)], user_environment(**variables)
    if not can_fork(arguments, environment):
        return subprocess.run(words, env=environment, cwd=cwd, capture_output=True, text=True)
    with NamedTemporaryFile("r") as output, NamedTemporaryFile("r") as errors:
        status = Forked(arguments, environment, output.name, errors.name, cwd).wait()
        return subprocess.CompletedProcess(words, status, output.read(), errors.read())


class Api(httpx.Client):
    def __init__(self, url, token=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else None
        super().__init__(base_url=url, timeout=150, headers=headers, **options)

    def offer(self, model, name="model.onnx", *, headers=None, files=(), **fields):
        return self.post("/v1/jobs", files=[("model", (name, model)), *files], data=fields, headers=headers)

    def submit(self, model, name="model.onnx", **fields):
        return self.offer(model, name, **fields).raise_for_status().json()

    def compile(self, model, name="model.onnx", **fields):
        job = self.submit(model, name, headers=WAIT, **fields)
        assert job["state"] == "done"
        return job

    def refresh(self, job, headers=None):
        return self.get(f"/v1/jobs/{job['id']}", headers=headers).raise_for_status().json()

    def wait(self, job):
        return self.refresh(job, WAIT)

    def cancel(self, job):
        return self.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status().json()

    def download(self, file):
        return self.get(file["url"]).raise_for_status().content


class Process:
    """Settings are keywords, without their prefix."""

    def __init__(self, folder, arguments, environment=None, *, may_fork=True, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self._may_fork = may_fork
        # A reduction would take the worker that the test is about to use.
        settings.setdefault("auto_reduce", False)
        self.data, self._log, self._arguments = settings.setdefault("data", folder / "data"), folder / "log", arguments
        variables = {f"TENSORKILN_{name.upper()}": str(value) for name, value in settings.items()}
        self.environment = (environment or {}) | variables
        self.start()

    def start(self):
        words, environment = [*COMMAND, *self._arguments], user_environment(**self.environment)
        with self._log.open("ab") as log:
            if self._may_fork and can_fork(self._arguments, environment):
                self.process = Forked(self._arguments, environment, self._log, self._log)
            else:
                self.process = psutil.Popen(words, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()

    def records(self, message=None):
        lines = (line for line in self._log.read_text().splitlines() if line.startswith("{") and line.endswith("}"))
        return [record for record in map(json.loads, lines) if message in (None, record["message"])]

    def fork_servers(self):
        return [child for child in self.process.children() if "sandbox.forkserver" in _command_of(child)]

    def job_children(self):
        """The fork server's own tools aside."""
        forked = (child for server in self.fork_servers() for child in server.children())
        return [child for child in forked if "sandbox.forkserver" in _command_of(child)]

    def check_alive(self):
        assert self.process.poll() is None, self._log.read_text()[-3000:]
        return True

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.kill()
        if kind:
            print(self._log.read_text()[-3000:])


class Server(Process):
    def __init__(self, folder, environment=None, **settings):
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.api = Api(self.url)
        super().__init__(folder, ["serve", "--port", str(port)], environment, **settings)

    def wait(self):
        wait_until(lambda: self.check_alive() and self.api.get("/healthz").is_success, ignoring=httpx.TransportError)
        return self

    def settings(self):
        return Settings(data=self.data, database_url=self.environment.get("TENSORKILN_DATABASE_URL"))

    def user(self, project, scope):
        with open_database(self.settings()) as database:
            return Api(self.url, create_token(database, project, Scope(scope))[1])

    def empty(self):
        """Leaves it as new, but for its stored files. A job that is running loses its lease."""
        with open_database(self.settings()) as database, database.writing(None) as session:
            for table in (Group, Observation, Run, Job):
                session.execute(delete(table))


class Worker(Process):
    def __init__(self, folder, environment, **settings):
        super().__init__(folder, ["worker"], environment, **{"concurrency": 1} | settings)


@contextmanager
def serving(folder, environment=None, **settings):
    with Server(folder, environment, **settings) as server:
        yield server.wait()


def child_of(*processes):
    """The child of the one running job, once it is confined and compiling."""
    [child] = wait_until(lambda: [child for each in processes for child in each.job_children()], ignoring=psutil.Error)
    wait_until(lambda: child.cpu_times().user > 0.1)
    return child


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_given_back(server, job, child):
    """The stopping server ends the job's child, and its successor runs the job with no attempt lost."""
    assert server.process.wait(60) == 0
    assert is_gone(child)
    server.start()
    server.wait()
    child_of(server)
    assert server.api.refresh(job)["attempts"] == 1


def assert_problem(response, status, words=""):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert words in response.json()["detail"]


def _command_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""
