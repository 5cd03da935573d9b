"""A signal may come at any moment. Its handler then runs in the middle of whatever the main thread was doing."""

import fcntl
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from tests.support.services import (
    COMMAND,
    Server,
    assert_given_back,
    child_of,
    serving,
    slow_model,
    starting_with,
    user_environment,
)
from tests.support.stores import free_port, wait_until

_SIGNAL_BEFORE_SERVING = """
import signal, uvicorn
run = uvicorn.Server.run
uvicorn.Server.run = lambda *arguments: (signal.raise_signal(signal.SIGTERM), run(*arguments))
"""


@contextmanager
def stuck_in_its_log(folder):
    """A server whose main thread is writing a request's line to a pipe that is full."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    words = [*COMMAND, "serve", "--port", str(port), "--data", str(folder)]
    with subprocess.Popen(words, env=user_environment(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as server:
        try:
            wait_until(lambda: httpx.get(f"{url}/healthz").is_success, ignoring=httpx.TransportError)
            path = "x" * fcntl.fcntl(server.stderr, fcntl.F_SETPIPE_SZ, os.sysconf("SC_PAGE_SIZE"))
            with pytest.raises(httpx.ReadTimeout):
                for _ in range(10):
                    httpx.get(f"{url}/{path}", timeout=2)
            yield server
        finally:
            server.kill()


def is_pending(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return any(int(line.split()[1], 16) for line in lines if line.startswith("ShdPnd"))


@pytest.mark.skipif(not hasattr(fcntl, "F_SETPIPE_SZ"), reason="only Linux can shrink a pipe")
def test_sigterm_in_the_middle_of_a_log_line_stops_the_server(tmp_path):
    with stuck_in_its_log(tmp_path) as server:
        server.terminate()
        wait_until(lambda: not is_pending(server))
        _, log = server.communicate(timeout=60)
    assert server.returncode == 0
    assert b"Traceback" not in log


def test_sigterm_just_before_it_serves_is_not_lost(tmp_path):
    with Server(tmp_path, starting_with(_SIGNAL_BEFORE_SERVING, tmp_path)) as server:
        assert server.process.wait(60) == 0


def test_a_second_ctrl_c_gives_the_running_job_back_at_once(tmp_path):
    with serving(tmp_path, drain_seconds=600, lease_seconds=600) as server:
        job = server.api.submit(slow_model())
        (child := child_of(server)).suspend()
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: server.records("draining"))
        server.process.send_signal(signal.SIGINT)
        assert_given_back(server, job, child)
