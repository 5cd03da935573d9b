"""Each model here takes an `n`: a small one ends at once, and a large one would take hours."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest
from tests.support.compiling import build
from tests.support.mlir import compile_text
from tests.support.models import text_model
from tests.support.programs import require

import tensorkiln

PATIENCE = 30
LOOP = """(int64 n) => (y) <bool go = {1}, int64 zero = {0}, int64 one = {1}> {
    y = Loop(n, go, zero) <body = b (int64 i, bool c, int64 v) => (bool d, int64 w) { d = Identity(c) w = Add(v, one) }>
}"""
# One kernel, which sums n * n sines.
STRAIGHT = """(int64 n) => (y) <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}, int64[1] first = {0}> {
    count = Range(zero, n, one)
    x = Cast<to = 1>(count)
    column = Unsqueeze(x, last)
    row = Unsqueeze(x, first)
    table = Mul(column, row)
    sines = Sin(table)
    y = ReduceSum(sines, last)
}"""
# One task, which compares each of n boxes with all before it.
SUPPRESSION = """(int64 n) => (y) <int64 zero = {0}, int64 one = {1}, int64[3] boxed = {1, -1, 1},
        int64[3] scored = {1, 1, -1}, float[4] corners = {0, 0, 0.5, 0.5}, float overlap = {0.5}> {
    count = Range(zero, n, one)
    x = Cast<to = 1>(count)
    places = Reshape(x, boxed)
    boxes = Add(places, corners)
    scores = Reshape(x, scored)
    y = NonMaxSuppression(boxes, scores, n, overlap)
}"""
NUMBERS = "%zero = arith.constant 0 : i64\n%one = arith.constant 1 : i64"
FOR = f"""func.func @main(%n: i64) -> i64 {{ {NUMBERS}
  %y = scf.for %i = %zero to %n step %one iter_args(%sum = %zero) -> (i64) : i64 {{
    %next = arith.xori %sum, %i : i64
    scf.yield %next : i64
  }}
  return %y : i64
}}"""
WHILE = f"""func.func @main(%n: i64) -> i64 {{ {NUMBERS}
  %y = scf.while (%i = %zero) : (i64) -> i64 {{
    %more = arith.cmpi slt, %i, %n : i64
    scf.condition(%more) %i : i64
  }} do {{
  ^bb0(%i: i64):
    %next = arith.addi %i, %one : i64
    scf.yield %next : i64
  }}
  return %y : i64
}}"""
SHORT_LOOPS = f"""func.func @main(%n: i64) -> i64 {{ {NUMBERS}
  {" ".join(f"scf.for %i{depth} = %zero to %n step %one : i64 {{" for depth in range(6))} {"}" * 6}
  return %n : i64
}}"""
CALLS = f"""func.func @main(%n: i64) -> i64 {{ {NUMBERS}
  %is_leaf = arith.cmpi eq, %n, %zero : i64
  %y = scf.if %is_leaf -> i64 {{ scf.yield %one : i64 }} else {{
    %less = arith.subi %n, %one : i64
    %left = func.call @main(%less) : (i64) -> i64
    %right = func.call @main(%less) : (i64) -> i64
    %sum = arith.addi %left, %right : i64
    scf.yield %sum : i64
  }}
  return %y : i64
}}"""
LONG = {
    "loop": (LOOP, 2**47),
    "straight": (STRAIGHT, 2**22),
    "suppression": (SUPPRESSION, 2**21),
    "for": (FOR, 2**62),
    "while": (WHILE, 2**62),
    "short loops": (SHORT_LOOPS, 1000),
    "calls": (CALLS, 60),
}


@cache
def loaded(text, threads=1):
    if not text.startswith("func"):
        return build(text_model(text), threads=threads)
    with tempfile.TemporaryDirectory() as folder:
        return compile_text(text, Path(folder))


def given(n):
    return [np.array(n, np.int64)]


def wait_for_work(process, seconds=0.05):
    start, deadline = process.cpu_times().user, time.monotonic() + PATIENCE
    while process.cpu_times().user < start + seconds:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start(model, n, cancellation):
    """On a daemon, so that a run which does not stop fails the test and does not hang it."""
    errors = []

    def run():
        with pytest.raises(tensorkiln.RunCancelledError, match="cancelled") as raised:
            model.run(given(n), cancellation)
        errors.append(raised.value)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    wait_for_work(psutil.Process())
    return lambda timeout=PATIENCE: thread.join(timeout) or bool(errors)


@pytest.mark.parametrize(("name", "threads"), [*((name, 1) for name in LONG), ("straight", 3)])
def test_another_thread_stops_a_run_and_the_model_works_on(name, threads):
    text, n = LONG[name]
    model, cancellation = loaded(text, threads), tensorkiln.Cancellation()
    (before,) = model.run(given(5), cancellation)
    was_stopped = start(model, n, cancellation)
    assert not was_stopped(0)
    cancellation.cancel()
    assert was_stopped()
    np.testing.assert_array_equal(model.run(given(5))[0], before)


def test_a_cancellation_stops_its_own_runs_and_later_ones_but_no_others():
    model, first, second = loaded(LOOP), tensorkiln.Cancellation(), tensorkiln.Cancellation()
    one, two, other = (start(model, 2**47, each) for each in (first, first, second))
    first.cancel()
    assert one() and two() and not other(0.05)
    with pytest.raises(tensorkiln.RunError, match="cancelled"):
        model.run(given(1), first)
    assert first.is_cancelled and not second.is_cancelled
    second.cancel()
    assert other()


def test_a_cancellation_that_races_with_runs_never_gives_a_wrong_result_or_stops_the_next():
    model = loaded(STRAIGHT, 3)
    (expected,) = model.run(given(1500))
    with ThreadPoolExecutor(1) as other:
        for delay in np.linspace(0, 0.004, 30):
            cancellation = tensorkiln.Cancellation()
            run = other.submit(model.run, given(1500), cancellation)
            time.sleep(delay)
            cancellation.cancel()
            if not isinstance(run.exception(), tensorkiln.RunCancelledError):
                np.testing.assert_array_equal(run.result()[0], expected)
            np.testing.assert_array_equal(model.run(given(1500))[0], expected)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loop")
    tensorkiln.compile(text_model(LOOP), folder / "loop.so", bundle=folder / "bundle")
    return folder / "bundle"


SIGNALLED = """
import signal, sys, numpy, tensorkiln
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGUSR1, lambda *_: print("handled", flush=True))
model = tensorkiln.load(sys.argv[1])
for _ in range(2):
    try:
        print("running", flush=True)
        model.run([2**47])
    except KeyboardInterrupt:
        print(model.run([7])[0], signal.getsignal(signal.SIGINT) is signal.default_int_handler, flush=True)
"""


def test_signals_are_handled_during_a_run_which_stops_if_the_handler_raises(bundle):
    with psutil.Popen([sys.executable, "-c", SIGNALLED, bundle / "libmodel.so"], stdout=subprocess.PIPE) as child:
        backstop = threading.Timer(PATIENCE, child.kill)
        backstop.start()
        for _ in range(2):
            assert child.stdout.readline() == b"running\n"
            wait_for_work(child)
            child.send_signal(signal.SIGUSR1)
            assert child.stdout.readline() == b"handled\n"
            child.send_signal(signal.SIGINT)
            assert child.stdout.readline() == b"7 True\n"
        backstop.cancel()


def test_ctrl_c_ends_the_run_command(bundle):
    command = [Path(sys.executable).with_name("tensorkiln"), "run", bundle / "libmodel.so", f"--input=i64={2**47}"]
    child = psutil.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    backstop = threading.Timer(PATIENCE, child.kill)
    backstop.start()
    while not any("memfd:model" in region.path for region in child.memory_maps()):
        time.sleep(0.02)
    wait_for_work(child, 0.3)
    os.kill(child.pid, signal.SIGINT)
    errors = child.communicate()[1]
    backstop.cancel()
    assert child.returncode == 130 and b"Traceback" not in errors


def test_a_c_program_cancels_from_a_thread_a_signal_and_a_watcher(bundle, tmp_path):
    source, program = Path(__file__).with_name("cancelling.c"), tmp_path / "program"
    options = ["-Wall", "-Werror", "-I", bundle, bundle / "libmodel.a", "-lm", "-ldl", "-pthread"]
    subprocess.run([require("cc"), source, *options, "-o", program], check=True)
    subprocess.run([program], check=True, timeout=PATIENCE)
