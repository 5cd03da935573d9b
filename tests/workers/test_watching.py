"""The API's waiters and a worker's leases, on both databases."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import event
from tests.support.runs import passed

from tensorkiln_service.watching import Watcher
from tensorkiln_workers.jobs import control, leases
from tensorkiln_workers.jobs.queries import find_job
from tensorkiln_workers.jobs.sweep import expire_leases
from tensorkiln_workers.refusals import NotFoundError
from tensorkiln_workers.signals import Signals
from tensorkiln_workers.store.tables import now

NEVER = 10**6


def watch(queue, scenario, poll_seconds=NEVER, closing=None):
    async def run():
        watcher = Watcher(queue.deployment, closing or threading.Event())
        async with asyncio.timeout(120), watcher.running(poll_seconds):
            return await scenario(watcher)

    return asyncio.run(run())


async def settled(*waits):
    """The tasks, once they have had their first look at the database."""
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    await asyncio.sleep(0.2)
    return tasks


@contextmanager
def statements(queue):
    seen = []

    def note(_connection, _cursor, statement, *_):
        if threading.current_thread() is not threading.main_thread() and statement.startswith("SELECT"):
            seen.append(statement)

    event.listen(queue.deployment.database.engine, "before_cursor_execute", note)
    yield seen


def test_signals_wake_all_waiters_at_the_cost_of_one(queue):
    job = queue.submit(b"model")

    async def history(watcher):
        return [getattr(update, "state", update) async for updates in watcher.follow(job) for update in updates]

    async def scenario(watcher):
        followers = await settled(*(history(watcher) for _ in range(200)))
        claimed = queue.claim()
        queue.deployment.signals.publish(job.id, [{"pass": "parse"}, {"pass": "link"}])
        await asyncio.sleep(0.2)
        queue.commit(claimed)
        return await asyncio.gather(*followers)

    with statements(queue) as seen:
        histories = watch(queue, scenario)
    # On a slow machine the job is done before anyone sees it run.
    whole = ["queued", "running", {"pass": "parse"}, {"pass": "link"}, "done"]
    assert histories in ([whole] * 200, [[each for each in whole if each != "running"]] * 200)
    assert len(seen) < 15


def test_a_queued_job_is_shared_with_its_own_project_and_only_while_it_is_queued(queue):
    job = queue.submit(b"model")

    async def scenario(watcher):
        assert watcher.queued_job(job.project, job.id) is None
        async with aclosing(watcher.follow(job)) as following:
            await anext(following)
            assert watcher.queued_job(job.project, job.id) is job
            assert watcher.queued_job("other", job.id) is None
            queue.claim()
            await anext(following)
            assert watcher.queued_job(job.project, job.id) is None

    watch(queue, scenario)


def test_one_who_joins_with_old_knowledge_is_told_the_news_at_any_moment(queue):
    job = queue.submit(b"model")

    async def scenario(watcher):
        waits = await settled(watcher.wait(job, NEVER))
        control.cancel_job(queue.deployment, job.project, job.id)
        # Before the database is asked, while it is, and after the others were told.
        while not waits[0].done():
            waits.append(asyncio.ensure_future(watcher.wait(job, NEVER)))
            await asyncio.sleep(0.001)
        return await asyncio.gather(*waits, watcher.wait(job, NEVER))

    assert {each.state for each in watch(queue, scenario)} == {"cancelled"}


def test_the_end_of_its_last_job_wakes_a_runs_waiters(queue, bot):
    run = bot.start("a", "b")

    async def scenario(watcher):
        [waiting] = await settled(watcher.wait(run, NEVER))
        bot.work(passed())
        assert (await watcher.wait(run, 0.01)).pending == 1
        bot.work(passed())
        return await waiting

    assert watch(queue, scenario).verdict == "passed"


def test_a_change_whose_news_was_lost_is_found(queue):
    job, deaf = queue.submit(b"model"), replace(queue.deployment, signals=Signals())

    async def scenario(watcher):
        [waiting] = await settled(watcher.wait(job, NEVER))
        control.cancel_job(deaf, job.project, job.id)
        return await waiting

    assert watch(queue, scenario, poll_seconds=0.05).state == "cancelled"


def test_a_deletion_ends_a_wait_and_a_shutdown_ends_all_but_those_of_running_jobs(queue):
    running, deleted, queued = (queue.submit(model) for model in (b"a", b"b", b"c"))
    claimed, closing = queue.claim(), threading.Event()

    async def scenario(watcher):
        waits = await settled(*(watcher.wait(job, NEVER) for job in (running, deleted, queued)))
        control.delete_job(queue.deployment, deleted.project, deleted.id)
        with pytest.raises(NotFoundError):
            await waits[1]
        closing.set()
        assert (await waits[2]).state == "queued"
        queue.commit(claimed)
        assert (await waits[0]).state == "done"

    watch(queue, scenario, 0.05, closing)


def test_a_process_never_expires_a_lease_that_it_holds(queue):
    for model in (b"a", b"b"):
        queue.submit(model)
    jobs = [queue.claim(), queue.claim()]
    queue.deployment.own_leases.add(jobs[0].lease)
    for job in jobs:
        queue.alter(job, lease_expires_at=now() - timedelta(seconds=1))
    expire_leases(queue.deployment)
    assert [find_job(queue.deployment.database, job.project, job.id).state for job in jobs] == ["running", "queued"]


@pytest.mark.parametrize("queue", ["postgresql"], indirect=True)
def test_a_lease_is_renewed_while_a_request_has_its_project_locked(queue):
    queue.submit(b"model")
    job = queue.claim()
    with ThreadPoolExecutor() as pool, queue.deployment.database.writing(job.project):
        assert pool.submit(leases.renew, queue.deployment, job, None).result(30)
