import numpy as np
import pytest
from tests.support.compiling import assert_outputs, build
from tests.support.mlir import SAMPLES, assert_round_trips, compile_error, compile_text, upstream
from tests.support.models import random_array, text_model

from tensorkiln.diagnostics import Outcome
from tensorkiln.driver.compilation import compile_model
from tensorkiln.driver.report import Observer
from tensorkiln.flags.parsing import parse_flags

NETWORK = text_model(
    """(float[N, 8, H, 10] x, int64[K] rows) => (y, picked) {
        c = Conv <pads = [1, 1, 1, 1]> (x, kernel)
        r = Relu(c)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
        m = MatMul(p, weights)
        y = Softmax(m)
        picked = Gather <axis = 1> (y, rows)
    }""",
    constants={"kernel": random_array(16, 8, 3, 3), "weights": random_array(5, 24)},
)
LOOP = text_model(
    """(int64 n, float[S] x, string[2] words) => (total, steps, found, joined) {
        total, steps = Loop(n, , x) <body = body (int64 i, bool go, float[S] sum) => (bool on, next, step) {
            on = Identity(go)
            next = Add(sum, x)
            step = Neg(next)
        }>
        found = NonZero(x)
        joined = StringConcat(words, suffix)
    }""",
    constants={"suffix": np.array(["!", "0x\n"], object)},
)
MODELS = {
    "network": (NETWORK, [random_array(2, 8, 6, 10), np.array([3, -1])]),
    "loop": (LOOP, [np.array(3), np.float32([1, 0, 2]), np.array(["a", "b"], object)]),
    "torch": (SAMPLES / "torch_graphs.mlir", [random_array(2, 3), np.array(True)]),
    "function": (SAMPLES / "every_form.mlir", [np.float32([1, -2, 3]), np.array(1, np.int32)]),
}


class Dumps(Observer):
    def __init__(self):
        self.texts = {}

    def dumped(self, dump):
        if dump.language == "mlir":
            self.texts[dump.pass_name] = dump.text


def dumps_of(model, folder, *flags):
    dumps = Dumps()
    report = compile_model(model, folder / "model.so", parse_flags(["--print-ir-after-all", *flags]).flags, dumps)
    assert report.outcome is Outcome.OK, report.diagnostics
    assert len(dumps.texts) > 1
    return dumps.texts


@pytest.mark.parametrize("name", MODELS)
def test_every_dump_prints_the_same_again_and_finishes_compiling(name, tmp_path):
    model, inputs = MODELS[name]
    expected = build(model).run(inputs)
    for text in dumps_of(model, tmp_path, "--print-weights", "--print-locations").values():
        assert_round_trips(text, weights=True, locations=True)
        assert_outputs(compile_text(text, tmp_path).run(inputs), expected)


@pytest.mark.parametrize("name", MODELS)
def test_upstream_accepts_every_generic_dump(name, tmp_path):
    texts = dumps_of(MODELS[name][0], tmp_path, "--print-op-generic").values()
    for text in texts:
        assert_round_trips(text, generic=True)
    assert upstream("// -----\n".join(texts), "--split-input-file").count("tk.stage") == len(texts)


def test_a_dump_without_its_weights_says_so_at_each_constant(tmp_path):
    text = dumps_of(NETWORK, tmp_path)["parse"]
    diagnostics = compile_error(text, tmp_path).diagnostics
    assert [found.code for found in diagnostics] == ["elided-constant"] * 2
    assert all("__elided__" in text.split("\n")[found.location.line - 1] for found in diagnostics)
