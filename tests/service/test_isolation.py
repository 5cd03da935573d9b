import signal
from pathlib import Path

import pytest
from tests.support.services import adder, assert_given_back, child_of, is_gone, serving, slow_model
from tests.support.stores import wait_until

from tensorkiln_workers.sandbox.confinement import missing_protections


@pytest.mark.skipif(bool(missing_protections()), reason="; ".join(missing_protections()))
def test_a_jobs_child_is_confined_and_holds_no_secret(server, api):
    job = api.submit(slow_model())
    child = child_of(server)
    status, environment = Path(f"/proc/{child.pid}/status").read_text(), child.environ()
    api.cancel(job)
    wait_until(lambda: is_gone(child))
    assert {"Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000000000000"} <= set(status.splitlines())
    assert "bucket-secret" in server.process.environ().values()
    assert "bucket-secret" not in environment.values()


def test_a_job_gives_way_to_the_service(server, api):
    job = api.submit(slow_model())
    child = child_of(server)
    niceness, autogroup = child.nice(), Path(f"/proc/{child.pid}/autogroup")
    shown = autogroup.read_text() if autogroup.exists() else None
    api.cancel(job)
    wait_until(lambda: is_gone(child))
    assert niceness == min(server.process.nice() + 10, 19)
    assert shown is None or shown.endswith(f" nice {niceness}\n")


@pytest.mark.parametrize("death", [signal.SIGSEGV, signal.SIGKILL])
def test_a_child_that_dies_fails_its_own_job_and_nothing_else(server, api, death):
    doomed, next_in_line = api.submit(slow_model()), api.submit(adder(300 + death))
    child_of(server).send_signal(death)
    doomed = api.wait(doomed)
    [found] = doomed["diagnostics"]
    assert (doomed["outcome"], found["code"], doomed["attempts"]) == ("crash", "child-died", 1)
    assert f"signal {death.value}" in found["message"]
    assert api.wait(next_in_line)["outcome"] == "ok"


def test_a_job_outlives_its_fork_server(server, api):
    job = api.submit(slow_model())
    child = child_of(server)
    child.parent().kill()
    wait_until(lambda: is_gone(child))
    wait_until(lambda: api.refresh(job)["attempts"] == 2)
    api.cancel(job)
    assert api.compile(adder(320))["outcome"] == "ok"


def test_sigterm_gives_back_a_job_that_does_not_end_in_time(tmp_path):
    with serving(tmp_path, drain_seconds=0.2, lease_seconds=600) as server:
        job = server.api.submit(slow_model())
        child = child_of(server)
        server.process.terminate()
        assert_given_back(server, job, child)
