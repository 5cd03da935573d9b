import multiprocessing
import time

import numpy as np
import psutil
import pytest
from tests.support.handwritten import build, mapping, vector_ports

import tensorkiln

# Counts each task's visits in its input, and gives the number of the worker that ran it.
COUNTING = "atomicrmw add ptr %from, i64 1 monotonic\n%y = add i64 %worker, 0"
# Task 0 waits until the last task has run, which only another thread can bring about.
WAITING = """
  %count = call i64 @tk_input_size(ptr %context, i64 0, i64 0)
  %end_of_input = getelementptr i64, ptr %source, i64 %count
  %last = getelementptr i64, ptr %end_of_input, i64 -1
  atomicrmw add ptr %from, i64 1 monotonic
  br label %wait
wait:
  %visits = load atomic i64, ptr %last monotonic, align 8
  %either = or i64 %visits, %i
  %is_blocked = icmp eq i64 %either, 0
  br i1 %is_blocked, label %wait, label %go
go:
  %y = add i64 %worker, 0"""


def load(folder, body, cost, threads):
    text = mapping("i64", "i64", body, cost)
    return tensorkiln.load(build(folder / "model.so", text, vector_ports("int64", "int64")), threads)


def workers_of(model, count):
    visits = np.zeros(count, np.int64)
    (workers,) = model.run([visits])
    assert (visits == 1).all()
    return workers


@pytest.mark.parametrize(("threads", "cost"), [(1, 10**6), (2, 1), (2, 700), (3, 2**62), (16, 10**5)])
def test_every_task_runs_exactly_once(tmp_path, threads, cost):
    model = load(tmp_path, COUNTING, cost, threads)
    for count in [*range(70), *np.random.default_rng(0).integers(1, 50_000, 300)]:
        assert workers_of(model, count).max(initial=0) < threads


def test_a_small_job_starts_no_thread(tmp_path):
    model, before = load(tmp_path, COUNTING, cost=10, threads=4), psutil.Process().num_threads()
    assert not workers_of(model, 1000).any()
    assert psutil.Process().num_threads() <= before


def test_idle_workers_sleep_and_wake_again(tmp_path):
    before = {thread.id for thread in psutil.Process().threads()}
    model = load(tmp_path, WAITING, cost=10**6, threads=2)
    for _ in range(3):
        workers = workers_of(model, 64)
        assert workers[-1] == 1
        (worker,) = (psutil.Process(thread.id) for thread in psutil.Process().threads() if thread.id not in before)
        deadline = time.monotonic() + 30
        while worker.status() != psutil.STATUS_SLEEPING:
            assert time.monotonic() < deadline
            time.sleep(0.005)


@pytest.mark.parametrize("runs", [0, 2])
def test_the_child_of_a_fork_gets_threads_of_its_own(tmp_path, runs):
    models = [load(tmp_path, WAITING, cost=10**6, threads=2)]
    workers_of(models[0], 64)

    def run_and_drop():
        for _ in range(runs):
            workers_of(models[0], 64)
        models.clear()

    child = multiprocessing.get_context("fork").Process(target=run_and_drop)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    workers_of(models[0], 64)
