"""The library leaves the process that calls it as it found it."""

import gc
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import llvmlite.binding as llvm
import onnx
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.models import random_array, text_model

import tensorkiln
from tensorkiln.codegen import machine
from tensorkiln.driver.children import call_in_child
from tensorkiln.driver.compilation import compile_model
from tensorkiln.driver.report import Observer
from tensorkiln.flags import Flags
from tensorkiln.targets.target import resolve_target

SMALL = text_model("(float[3] x) => (y) { y = Exp(x) }")
WATCHED_HOST = Path(__file__).with_name("watched_host.py")


def layers(first_width):
    """Enough distinct kernels for LLVM to get a thread. `Pad` has the threads ask for the rarer operators at once."""
    widths = range(first_width, first_width + 112, 16)
    body = " ".join(f"p{at} = MatMul(x{at}, w{at}) x{at + 1} = Softsign(p{at})" for at in range(len(widths) - 1))
    weights = {f"w{at}": random_array(depth, depth + widths.step) / 8 for at, depth in enumerate(widths[:-1])}
    body = f"<int64[4] pads = {{1, 0, 0, 0}}> {{ x0 = Pad(x, pads) {body} }}"
    return text_model(f"(float[25, {first_width}] x) => (x{len(widths) - 1}) {body}", constants=weights)


def changes_to_host(folder, *arguments):
    """Not in the environment that we give our tests, which would hide a default."""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    return subprocess.check_output([sys.executable, WATCHED_HOST, *arguments], cwd=folder, env=environment, text=True)


def test_four_threads_compile_at_once_and_change_nothing(tmp_path):
    models = {width: layers(width) for width in (40, 48, 56, 72)}
    for width, model in models.items():
        onnx.save(model, tmp_path / f"{width}.onnx")
    assert changes_to_host(tmp_path, "-O3", *(f"{width}.onnx" for width in models)) == ""
    for width, model in models.items():
        library, x = tmp_path / f"{width}.onnx.so", random_array(25, width)
        assert_outputs(tensorkiln.load(library).run([x]), ONNX_RUNTIME.run(model, [x]))
        tensorkiln.compile(tmp_path / f"{width}.onnx", tmp_path / "alone.so", "-O3")
        assert library.read_bytes() == (tmp_path / "alone.so").read_bytes()


def test_validating_and_shipping_change_nothing(tmp_path):
    names = [f"{folder}/model.onnx" for folder in "abcd"]
    for name in names:
        (tmp_path / name).parent.mkdir()
        onnx.save(SMALL, tmp_path / name)
    assert changes_to_host(tmp_path, "--validate --emit-wheel --emit-bundle", *names) == ""


def test_a_child_of_ours_is_tuned_while_it_compiles(tmp_path):
    def settings():
        return gc.isenabled(), sys.getswitchinterval()

    class Watcher(Observer):
        def pass_started(self, *_):
            self.seen = settings()

    def compile_watched():
        compile_model(SMALL, tmp_path / "m.so", Flags(), watcher := Watcher())
        return watcher.seen, settings()

    (is_collecting, interval), after = call_in_child(compile_watched, timeout=60)
    assert not is_collecting and interval < sys.getswitchinterval() and after == settings()


def test_a_child_that_is_forked_while_llvm_works_can_compile(tmp_path):
    has_begun = threading.Event()

    def stay_in_llvm():
        with machine._options_for(resolve_target()):
            has_begun.set()
            time.sleep(0.3)

    threading.Thread(target=stay_in_llvm).start()
    assert has_begun.wait(60)
    assert call_in_child(lambda: compile_model(SMALL, tmp_path / "m.so", Flags()).outcome, timeout=60) == "ok"


def test_another_user_of_llvm_never_sees_our_options():
    text = """define void @fill(ptr %p, i64 %n) {
        start: br label %loop
        loop: %i = phi i64 [0, %start], [%next, %loop]
          %at = mul i64 %i, 100  %to = getelementptr i64, ptr %p, i64 %at  store i64 1, ptr %to
          %next = add i64 %i, 1  %more = icmp ne i64 %next, %n  br i1 %more, label %loop, label %end
        end: ret void }"""
    backend, seen = machine.target_machine(resolve_target(), 2), []

    def emit():
        seen.append(backend.emit_assembly(llvm.parse_assembly(text)))

    emit()
    with machine._options_for(resolve_target()):
        emit()
        other = threading.Thread(target=emit)
        other.start()
        other.join(0.2)
    other.join()
    usual, ours, others = seen
    assert others == usual != ours
