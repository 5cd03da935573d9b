from concurrent.futures import ThreadPoolExecutor

import pytest

from tensorkiln_workers.jobs import leases
from tensorkiln_workers.jobs.control import cancel_job
from tensorkiln_workers.jobs.submission import Priority
from tensorkiln_workers.jobs.sweep import expire_leases
from tensorkiln_workers.refusals import QueueFullError
from tensorkiln_workers.store.tables import now


def lose_worker(queue, job):
    queue.alter(job, lease_expires_at=now())
    expire_leases(queue.deployment)


def test_interactive_jobs_go_first_and_projects_take_turns(queue):
    flood = [queue.submit(b"flood %d" % index, priority=Priority.BULK) for index in range(4)]
    few = [queue.submit(b"few %d" % index, "other", priority=Priority.BULK) for index in range(2)]
    urgent = queue.submit(b"urgent")
    expected = [urgent, few[0], flood[0], few[1], *flood[1:]]
    assert [job.id for job in iter(queue.claim, None)] == [job.id for job in expected]


def test_racing_workers_claim_each_job_once_and_no_two_equal_ones(queue):
    jobs = [queue.submit(b"%d" % (index // 2)) for index in range(30)]
    with ThreadPoolExecutor(4) as pool:
        claims = pool.map(lambda _: [job.id for job in iter(queue.claim, None)], range(4))
    assert sorted(job_id for claimed in claims for job_id in claimed) == [job.id for job in jobs[::2]]


def test_racing_requests_with_one_idempotency_key_make_one_job(queue):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: queue.submit(b"model", idempotency_key="key").id, range(8)))) == 1


def test_equal_jobs_in_flight_compile_once(queue):
    queue.submit(b"model")
    running = queue.claim()
    waiting, bypassing = queue.submit(b"model"), queue.submit(b"model", use_cache=False)
    assert (queue.claim().id, queue.claim()) == (bypassing.id, None)
    queue.commit(running)
    waiting = queue.refresh(waiting)
    assert (waiting.outcome, waiting.cached, waiting.attempts) == ("ok", True, 0)
    assert waiting.files[-1].sha256 == queue.refresh(running).files[-1].sha256


def test_a_cancelled_job_cannot_commit_and_its_equal_runs(queue):
    _, second = queue.submit(b"model"), queue.submit(b"model")
    running = queue.claim()
    cancel_job(queue.deployment, running.project, running.id)
    assert not queue.commit(running)
    assert queue.claim().id == second.id


@pytest.mark.parametrize("ending", [{"outcome": "limit"}, {"outcome": "crash"}, {"build": "older"}])
def test_limits_crashes_and_other_builds_are_not_cached(queue, ending):
    queue.submit(b"model")
    queue.commit(queue.claim(), **ending)
    assert queue.submit(b"model").state == "queued"


def test_a_worker_that_lost_its_lease_cannot_commit(queue):
    queue.submit(b"model")
    stale = queue.claim()
    expire_leases(queue.deployment)
    assert leases.renew(queue.deployment, stale, None)
    lose_worker(queue, stale)
    current = queue.claim()
    assert not leases.renew(queue.deployment, stale, None)
    assert not queue.commit(stale, "invalid")
    assert queue.commit(current)
    assert not queue.commit(current, "invalid")
    assert (queue.refresh(current).outcome, current.attempts) == ("ok", 2)


def test_a_job_that_keeps_killing_workers_ends_as_a_crash(queue):
    job = queue.submit(b"poison")
    leases.release(queue.deployment, queue.claim())
    for _ in range(3):
        lose_worker(queue, queue.claim())
    job = queue.refresh(job)
    assert (job.state, job.outcome, job.result["diagnostics"][0]["code"]) == ("done", "crash", "worker-lost")


def test_a_full_queue_refuses_only_its_own_project(queue):
    queue.configure(max_queued_jobs=1)
    queue.submit(b"first")
    with pytest.raises(QueueFullError):
        queue.submit(b"second")
    queue.submit(b"second", "other")
    assert len(list(iter(queue.claim, None))) == 2
