import subprocess
import sys

import onnx
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.models import random_array, text_model

import tensorkiln
from tensorkiln.codegen import machine

WIDTHS = range(48, 400, 16)
LAYERS = " ".join(f"p{at} = MatMul(x{at}, w{at}) x{at + 1} = Softsign(p{at})" for at in range(len(WIDTHS) - 1))
MANY_KERNELS = text_model(
    f"(float[25, {WIDTHS[0]}] x0) => (x{len(WIDTHS) - 1}) {{ {LAYERS} }}",
    constants={f"w{at}": random_array(depth, depth + WIDTHS.step) / 8 for at, depth in enumerate(WIDTHS[:-1])},
)


def test_kernels_in_several_objects_run_and_builds_repeat(tmp_path, monkeypatch):
    emitted, emit = [], machine.emit_object
    monkeypatch.setattr(machine, "emit_object", lambda *arguments: emitted.append(arguments) or emit(*arguments))
    for name in ("first.so", "second.so"):
        tensorkiln.compile(MANY_KERNELS, tmp_path / name)
    assert len(emitted) >= 2 * 3
    assert (tmp_path / "first.so").read_bytes() == (tmp_path / "second.so").read_bytes()
    x = random_array(25, WIDTHS[0])
    assert_outputs(tensorkiln.load(tmp_path / "first.so").run([x]), ONNX_RUNTIME.run(MANY_KERNELS, [x]))


def test_a_fault_on_the_thread_is_a_crash_of_codegen(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "emit_object", lambda *_: 1 / 0)
    with pytest.raises(tensorkiln.CompileError, match="ZeroDivisionError in 'codegen'") as raised:
        tensorkiln.compile(MANY_KERNELS, tmp_path / "model.so")
    assert raised.value.outcome == "crash"


def test_a_thread_that_outlives_the_main_one_can_compile(tmp_path):
    onnx.save(MANY_KERNELS, tmp_path / "model.onnx")
    script = """
import threading, tensorkiln
tensorkiln.compile("model.onnx", "early.so")
threading.Thread(target=lambda: threading.main_thread().join() or tensorkiln.compile("model.onnx", "late.so")).start()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "late.so").read_bytes() == (tmp_path / "early.so").read_bytes()
