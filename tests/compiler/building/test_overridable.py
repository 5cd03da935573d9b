"""Inputs that have a default."""

import subprocess

import numpy as np
import pytest
from tests.support.command_line import tensorkiln as command_line  # noqa: F401
from tests.support.compiling import assert_outputs, build, rejection_of
from tests.support.layouts import npy, pb, write_files
from tests.support.models import random_array, text_model
from tests.support.programs import require

import tensorkiln

X, GAIN, BIAS = np.float32([1, 2, 3]), np.float32([2, 2, 4]), np.float32(0.5)
BOTH = "--overridable=bias,gain"


def affine(declared="float[3]"):
    text = f"({declared} gain, float[3] x, float bias) => (y) {{ a = Mul(x, gain)  y = Add(a, bias) }}"
    return text_model(text, constants={"gain": GAIN, "bias": BIAS})


def test_a_default_is_a_constant_unless_it_is_asked_for():
    assert build(affine()).input_names == ["x"]
    assert build(affine(), "--overridable=bias").input_names == ["x", "bias"]


def test_a_caller_may_give_another_value_or_leave_it_out():
    model = build(affine(), BOTH)
    assert model.input_names == ["x", "gain", "bias"]
    assert [port.get("has_default") for port in model.signature["inputs"]] == [None, True, True]
    for inputs, expected in [
        ({"x": X}, X * GAIN + BIAS),
        ({"x": X, "bias": 7}, X * GAIN + 7),
        ([X, X], X * X + BIAS),
        ([X, None, 1], X * GAIN + 1),
        ([X, X, 1], X * X + 1),
        ([X], X * GAIN + BIAS),
    ]:
        assert_outputs(model.run(inputs), [expected])
    for inputs, phrase in [([], "takes 3 inputs"), ({"gain": X}, "'x' is missing"), ([X, X[:2]], "'gain' has shape")]:
        with pytest.raises(tensorkiln.RunError, match=phrase):
            model.run(inputs)


def test_a_default_may_be_a_shape_a_text_or_empty_and_is_seen_in_a_branch():
    source = text_model(
        """(float[?] x, int64[2] shape, string[?] words, double[?] extra, bool flag) => (y, words, extra, z) {
            y = Reshape(x, shape)
            z = If<then_branch = a () => (p) { p = Abs(shape) }, else_branch = b () => (q) { q = Neg(shape) }>(flag)
        }""",
        constants={"shape": [2, -1], "words": np.array(["é", ""], object), "extra": np.zeros(0), "flag": True},
    )
    model, x = build(source, "--overridable=shape,words,extra,flag", "--validate"), random_array(6)
    assert_outputs(model.run([x]), [x.reshape(2, 3), np.array(["é", ""], object), np.zeros(0), np.array([2, 1])])
    others = [np.array([6, 1]), np.array(["a"], object), np.ones(2)]
    assert_outputs(model.run([x, *others, False]), [x.reshape(6, 1), *others[1:], -others[0]])


def test_a_large_default_is_demoted_and_kept_with_external_weights(tmp_path):
    table = random_array(300, 300, dtype=np.float64)
    source = text_model("(double[300, 300] table) => (y) { y = Neg(table) }", constants={"table": table})
    tensorkiln.compile(source, tmp_path / "m.so", "--overridable=table --demote-f64-to-f32 --external-weights")
    assert (tmp_path / "m.so").stat().st_size < table.size
    assert_outputs(tensorkiln.load(tmp_path / "m.so").run([]), [-table.astype(np.float32)])


@pytest.mark.parametrize(
    ("model", "name", "phrase"),
    [
        (affine(), "x", "names 'x', but the inputs that have a default are: 'gain', 'bias'"),
        (affine("float[4]"), "gain", "declared as f32 [4], but its default is f32 [3]"),
    ],
)
def test_what_cannot_be_overridden_is_refused(model, name, phrase):
    assert phrase in str(rejection_of(model, f"--overridable={name}"))


@pytest.mark.parametrize("stage", ["parse", "plan"])
def test_a_dump_keeps_the_defaults(command_line, tmp_path, stage):  # noqa: F811
    source = write_files(tmp_path, {"model.onnx": affine().SerializeToString()}) / "model.onnx"
    dumping = [f"--print-ir-after={stage}", "--print-weights", "--dump-dir", tmp_path / "dumps"]
    assert command_line("compile", source, "-o", tmp_path / "m.so", BOTH, *dumping).status == 0
    (dump,) = (tmp_path / "dumps").glob("*.mlir")
    assert_outputs(build(dump).run([X]), [X * GAIN + BIAS])
    assert "2.5 4.5 12.5" in command_line("run", tmp_path / "m.so", "--input=3xf32=1 2 3").output


@pytest.mark.parametrize(
    ("given", "flags", "expected", "names"),
    [
        ({}, [], X * GAIN + BIAS, []),
        ({"input_1.pb": pb(X)}, [], X * X + BIAS, ["gain"]),
        ({"input_1.pb": pb(X[0], "bias")}, [], X * GAIN + 1, ["bias"]),
        ({"input_1.pb": pb(X[0])}, ["--overridable=bias"], X * GAIN + 1, ["bias"]),
        ({"gain.npy": npy(X)}, ["--overridable=bias"], X * X + BIAS, ["gain", "bias"]),
        ({"input_0.pb": pb(-X, "gain"), "input_1.pb": pb(X, "x")}, [], BIAS - X * X, ["gain"]),
    ],
)
def test_data_that_is_used_makes_what_it_feeds_overridable(tmp_path, given, flags, expected, names):
    files = {"model.onnx": affine().SerializeToString(), "input_0.pb": pb(X), "output_0.pb": pb(expected)}
    case = write_files(tmp_path / "case", files | given)
    tensorkiln.compile(case, tmp_path / "checked.so", ["--validate", *flags])
    assert tensorkiln.load(tmp_path / "checked.so").input_names == ["x", *names]
    assert build(case).input_names == ["x"]


PROGRAM = r"""
#include "model.h"
#include <stdio.h>
int main(void) {
    tensorkiln_context *context;
    const float x[] = {1, 2, 3}, bias = 10;
    const int64_t shape[] = {3};
    float a[3], b[3], c[3];
    tensorkiln_tensor input = {x, shape, 1, TENSORKILN_FLOAT32};
    tensorkiln_output output = {{NULL, NULL, 0, 0}, c, sizeof c};
    if (model_create(NULL, &context)) return 1;
    if (model_infer(context, x, NULL, &bias, a) || model_infer(context, x, x, NULL, b) ||
        model_run(context, &input, 1, &output, 1) || !model_run(context, NULL, 0, &output, 1))
        return 1;
    printf("%g %g %g", a[2], b[2], c[2]);
    model_destroy(context);
    return 0;
}
"""


def test_a_c_program_leaves_inputs_out_and_the_self_test_feeds_them(tmp_path):
    data = {"input_0.pb": pb(X), "input_1.pb": pb(X), "output_0.pb": pb(X * X + BIAS)}
    case = write_files(tmp_path / "case", {"model.onnx": affine().SerializeToString()} | data)
    bundle = write_files(tmp_path / "source", {"main.c": PROGRAM}).with_name("bundle")
    tensorkiln.compile(case, tmp_path / "m.so", "--overridable=bias,gain", bundle=bundle)
    subprocess.check_output([bundle / "selftest"])
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{bundle}"]
    subprocess.check_call([require("cc"), *strict, "source/main.c", bundle / "libmodel.a", "-lm"], cwd=tmp_path)
    assert subprocess.check_output([tmp_path / "a.out"], text=True) == "22 9.5 12.5"


def test_javascript_leaves_inputs_out(tmp_path):
    tensorkiln.compile(affine(), tmp_path / "out.wasm", [BOTH, "--target-triple=wasm32"], bundle=tmp_path)
    script = """
        import { readFile } from "node:fs/promises";
        import { load } from "./model.mjs";
        const model = await load(readFile("model.wasm")), x = { data: Float32Array.of(1, 2, 3), shape: [3] };
        console.log([[x], { x, gain: x }].map((inputs) => model.run(inputs)[0].data[2]).join());
    """
    assert (
        subprocess.check_output([require("node"), "--input-type=module", "-e", script], cwd=tmp_path) == b"12.5,9.5\n"
    )
