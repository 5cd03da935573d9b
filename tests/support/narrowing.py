"""A small model whose products can be narrowed, and samples for it."""

import numpy as np
import onnx
from onnx import numpy_helper
from tests.support.models import random_array, text_model

WEIGHTS = {f"w{at}": random_array(64, 64, seed=at) / 8 for at in range(3)}


def perceptron(tail="y = Identity(c)"):
    body = f"a = MatMul(x, w0) r = Tanh(a) b = MatMul(r, w1) s = Tanh(b) c = MatMul(s, w2) {tail}"
    model = text_model(f"(float[N, 64] x) => (float[N, 64] y) {{ {body} }}", constants=WEIGHTS)
    for node in model.graph.node:
        node.name = f"layer_{node.output[0]}"
    return model


def right_output(x):
    return np.tanh(np.tanh(x @ WEIGHTS["w0"]) @ WEIGHTS["w1"]) @ WEIGHTS["w2"]


def samples(count=8, first=100):
    return [random_array(16, 64, seed=first + at) for at in range(count)]


def write_data_sets(folder, inputs, answer=None):
    """`answer` gives the output to save with each."""
    for at, x in enumerate(inputs):
        (home := folder / f"test_data_set_{at}").mkdir(parents=True)
        onnx.save_tensor(numpy_helper.from_array(x), home / "input_0.pb")
        if answer:
            onnx.save_tensor(numpy_helper.from_array(answer(x).astype(np.float32)), home / "output_0.pb")
    return folder


def write_perceptron(folder, model=None):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model or perceptron(), folder / "model.onnx")
    return folder / "model.onnx"
