import re

import onnx
from tests.support.command_line import tensorkiln as tensorkiln
from tests.support.models import random_array, text_model


def test_a_profile_lists_each_kernel_against_the_machine(tensorkiln):
    text = "(float[64, 64] x) => (y) { [product] p = MatMul(x, w) [scores] y = Softmax(p) }"
    onnx.save(text_model(text, constants={"w": random_array(64, 64)}), "model.onnx")
    assert tensorkiln("compile", "model.onnx", "-o", "model.so", "--profile").status == 0
    ended = tensorkiln("run", "model.so", "--profile", "--seconds=0.01", "--threads=1")
    heading, _, *rows = ended.output.splitlines()
    assert re.search(r"does [1-9]\d* GFLOP/s and reads [\d.]+ GB/s", heading)
    assert sorted(row.split(maxsplit=7)[7] for row in rows) == ["'product' (MatMul)", "'scores' (Softmax)"]


def test_a_library_without_timers_says_how_to_get_them(tensorkiln):
    onnx.save(text_model("(float[2] x) => (y) { y = Relu(x) }"), "model.onnx")
    tensorkiln("compile", "model.onnx", "-o", "model.so")
    ended = tensorkiln("run", "model.so", "--profile")
    assert ended.status == 2 and "compile it again with --profile" in ended.errors
