"""Calibration cuts the error of bytes, and `--max-error` keeps its budget."""

import re

import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME
from tests.support.kernels import Compiled
from tests.support.models import random_array, text_model
from tests.support.programs import require

import tensorkiln
from tensorkiln.calibration.errors import squared_errors
from tensorkiln.calibration.trials import Sample
from tensorkiln.diagnostics.rendering import render_text
from tensorkiln.driver.compilation import compile_model
from tensorkiln.flags.parsing import parse_flags
from tensorkiln.precision.rounding import round_weights
from tensorkiln.targets.platforms import find_platform
from tensorkiln.triage.validation.emulation import EmulatedModel

# A few channels are far larger than the rest, and all have a mean, as after a trained normalisation.
SIZES, MEANS = np.float32([40, 25] + [1] * 62), random_array(64) * 3
MLP = text_model(
    """(float[N, 64] x) => (y, side) { a = MatMul(x, first) r = Relu(a) b = MatMul(r, second) t = Tanh(b)
        y = MatMul(t, third) side = MatMul(x, fourth) }""",
    constants={
        "first": random_array(64, 96) / SIZES[:, None] / 8,
        "second": random_array(96, 96) / 32,
        "third": random_array(96, 48),
        "fourth": random_array(64, 32) / SIZES[:, None],
    },
)
NETWORK = text_model(
    """(float[1, 8, 64, 64] x) => (y) { a = Conv<pads=[1, 1, 1, 1]>(x, first) r = Relu(a) b = Conv(r, second)
        s = Add(b, r) t = Relu(s) y = Conv<strides=[2, 2], pads=[1, 1, 0, 0], group=2>(t, third) }""",
    constants={
        "first": random_array(96, 8, 3, 3),
        "second": random_array(96, 96, 1, 1) / 10,
        "third": random_array(16, 48, 3, 3),
    },
)


def rows(seed):
    return random_array(40, 64, seed=seed) * SIZES + MEANS


def image(seed):
    return random_array(1, 8, 64, 64, seed=seed)


def calibrated(model, folder, *flags, sample=rows, count=8, observer=None):
    samples = [Sample(f"sample {seed}", [sample(seed)]) for seed in range(count)]
    calibration = (lambda _: samples) if count else None
    return compile_model(model, folder / "model.so", parse_flags(flags).flags, observer, calibration=calibration)


def errors_on_unseen(model, report, runner, sample=rows):
    assert report.outcome == "ok", render_text(report.diagnostics)
    runner, unseen = runner(), [[sample(seed)] for seed in (100, 101)]
    return np.sqrt(squared_errors((runner.run(x), ONNX_RUNTIME.run(model, x)) for x in unseen))


def in_folder(folder):
    return lambda: tensorkiln.load(folder / "model.so")


def test_data_cuts_the_error_of_bytes(tmp_path):
    reports = (calibrated(MLP, tmp_path, "--precision=int8", count=count) for count in (0, 8))
    without, with_data = (errors_on_unseen(MLP, report, in_folder(tmp_path)) for report in reports)
    assert (with_data < without / 2).all()


def test_an_image_stays_in_bytes_and_saturates_far_outside_its_range(tmp_path):
    report = calibrated(NETWORK, tmp_path, "--precision=int8", sample=image)
    (error,), (reported,) = errors_on_unseen(NETWORK, report, in_folder(tmp_path), image), report.precision["outputs"]
    assert error < 0.04 and reported["error"] == pytest.approx(error, rel=0.2)
    model = tensorkiln.load(tmp_path / "model.so")
    large, huge = (model.run([np.sign(image(0)) * np.float32(scale)])[0] for scale in (1e3, 1e30))
    np.testing.assert_array_equal(large, huge)


def bottleneck(activation):
    text = f"""(float[1, 8, 64, 64] x) => (y) {{ a = Conv(x, widen, b) r = {activation.format("a")}
        d = Conv<group=144, pads=[1, 1, 1, 1]>(r, mix, b) s = {activation.format("d")} y = Conv(s, narrow) }}"""
    # The channels differ widely in size, as they do once a batch normalisation has been folded in.
    sizes = np.float32(2) ** np.linspace(-2, 1, 144, dtype=np.float32)[:, None, None, None]
    constants = {"widen": random_array(144, 8, 1, 1) * sizes / 3, "mix": random_array(144, 1, 3, 3) / sizes / 3}
    constants |= {"narrow": random_array(7, 144, 1, 1), "b": random_array(144) / 8}
    return text_model(text, constants=constants | {"low": np.float32(0), "high": np.float32(6)})


def formats_in(report):
    return [layer["format"] for layer in report.precision["layers"]]


@pytest.mark.parametrize("activation", ["Clip({}, low, high)", "HardSwish({})"])
def test_an_image_passes_through_a_depthwise_convolution_in_bytes(activation, tmp_path):
    model, dumps = bottleneck(activation), Compiled({})
    report = calibrated(model, tmp_path, "--precision=int8", "--print-ir-after=fuse", sample=image, observer=dumps)
    assert formats_in(report)[1:] == ["int8", "int8"]
    assert errors_on_unseen(model, report, in_folder(tmp_path), image) < 0.04
    stored = re.findall(r"^ *}\) : .* -> tensor<[\dx]*x144x(\w+)>", dumps.dumps["fuse"], re.MULTILINE)
    assert len(stored) == 2 and {dtype[1:] for dtype in stored} == {"i8"}
    large, huge = (in_folder(tmp_path)().run([image(0) * np.float32(scale)])[0] for scale in (1e15, 1e30))
    np.testing.assert_array_equal(large, huge)


def depthwise_alone(weights):
    text = "(float[1, 32, 20, 20] x) => (y) { y = Conv<group=32>(x, w) }"
    return text_model(text, constants={"w": weights})


def test_a_few_signed_channels_keep_their_steps_among_many_that_are_not(tmp_path):
    def mixed(seed):
        x = random_array(1, 32, 20, 20, seed=seed)
        return np.concatenate([np.maximum(x[:, 3:], -0.01), x[:, :3]], 1)

    report = calibrated(model := depthwise_alone(random_array(32, 1, 3, 3)), tmp_path, "--precision=int8", sample=mixed)
    assert formats_in(report) == ["int8"] and errors_on_unseen(model, report, in_folder(tmp_path), mixed) < 0.02


def test_a_depthwise_convolution_gives_up_bytes_that_drown_its_differences(tmp_path):
    def offset(seed):
        return random_array(1, 32, 20, 20, seed=seed) + 200

    weights = random_array(32, 1, 3, 3)
    model = depthwise_alone(weights - weights.mean((2, 3), keepdims=True))
    assert formats_in(calibrated(model, tmp_path, "--precision=int8", sample=offset)) == ["f32"]


def test_a_depthwise_convolution_stays_in_f32_without_a_range_from_data(tmp_path):
    model = bottleneck("Relu({})")
    for count, sample in ((0, image), (4, lambda seed: image(seed) * np.float32(1e20))):
        assert formats_in(calibrated(model, tmp_path, "--precision=int8", sample=sample, count=count))[1] == "f32"


@pytest.mark.parametrize(("offset", "is_in_bytes"), [(0, True), (200, False)])
def test_scores_are_bytes_unless_the_data_shows_that_they_cannot_be(offset, is_in_bytes, tmp_path):
    model = text_model(
        """(float[2, T, 64] x) => (y) { q = MatMul(x, first) p = MatMul(x, second) k = Add(p, offset)
        keys = Transpose<perm=[0, 2, 1]>(k) s = MatMul(q, keys) w = Softmax(s) y = MatMul(w, x) }""",
        constants={
            "first": random_array(64, 64, seed=1) / 64,
            "second": random_array(64, 64, seed=2) / 8,
            "offset": np.float32([offset] + [0] * 63),
        },
    )

    def tokens(seed):
        return random_array(2, 300, 64, seed=seed) + 0.25

    report = calibrated(model, tmp_path, "--precision=int8", sample=tokens)
    assert (formats_in(report)[2:] == ["int8", "int8"]) == is_in_bytes
    assert errors_on_unseen(model, report, in_folder(tmp_path), tokens) < 0.05


def most_error(folder):
    """With every product in bytes. It depends on the target's formats."""
    outputs = calibrated(MLP, folder, "--precision=int8").precision["outputs"]
    return max(output["error"] for output in outputs)


@pytest.mark.parametrize(("share", "formats"), [(2, {"int8"}), (0.8, None), (1e-3, {"f32"})])
def test_each_output_keeps_the_budget(share, formats, tmp_path):
    report = calibrated(MLP, tmp_path, f"--max-error={(budget := share * most_error(tmp_path))}")
    assert (errors_on_unseen(MLP, report, in_folder(tmp_path)) < 1.2 * budget).all()
    facts = report.precision
    assert all(output["error"] <= budget for output in facts["outputs"])
    assert (facts["tuned_on"], facts["checked_on"]) == (6, 2)
    chosen = {layer["format"] for layer in facts["layers"]}
    assert chosen == formats if formats else "int8" in chosen and len(chosen) > 1
    assert sum(layer["error_share"] or 0 for layer in facts["layers"]) == pytest.approx(float(chosen != {"f32"}))


def test_a_failed_check_falls_back_towards_f32(tmp_path):
    def misleading(seed):
        """The samples that are set aside lie far outside the others' range."""
        return image(seed) * np.float32(20 if seed % 4 == 3 else 1)

    facts = calibrated(NETWORK, tmp_path, "--max-error=0.05", sample=misleading).precision
    assert facts["outputs"][0]["error"] <= 0.05 and "int8" not in {layer["format"] for layer in facts["layers"]}


def test_the_same_inputs_give_the_same_bytes(tmp_path):
    libraries = []
    for _ in range(2):
        assert calibrated(MLP, tmp_path, "--max-error=0.012").outcome == "ok"
        libraries.append((tmp_path / "model.so").read_bytes())
    assert libraries[0] == libraries[1]


@pytest.mark.parametrize(("precision", "instruction"), [("int8", "smmla"), ("bf16", "bfdot")])
def test_a_foreign_target_is_measured_by_its_own_formats(precision, instruction, tmp_path):
    require("qemu-aarch64")
    target = ["--target-triple=aarch64-linux-gnu", "--target-cpu=neoverse-v2", "--print-ir-after=codegen"]
    flags = ["--max-error=0.03", f"--precision={precision}", *target]
    report = calibrated(MLP, tmp_path, *flags, observer=(dumps := Compiled({})))
    assert instruction in dumps.dumps["codegen"]
    emulated = EmulatedModel(tmp_path / "model.so", find_platform("aarch64-linux-gnu"))
    aside = [[rows(seed)] for seed in (3, 7)]
    errors = np.sqrt(squared_errors((emulated.run(x), ONNX_RUNTIME.run(MLP, x)) for x in aside))
    assert [output["error"] for output in report.precision["outputs"]] == pytest.approx(errors, rel=0.02)


def test_a_product_in_a_branch_is_measured_too(tmp_path):
    model = text_model(
        """(float[N, 64] x) => (y) { m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m)
        y = If(c) <then_branch = t () => (p) { p = MatMul(x, w) }, else_branch = e () => (q) { q = Neg(x) }> }""",
        constants={"w": random_array(64, 64) / SIZES[:, None]},
    )
    for budget in (0.5, 0.01):
        report = calibrated(model, tmp_path, f"--max-error={budget}")
        assert errors_on_unseen(model, report, in_folder(tmp_path)) < budget
        assert (report.precision["layers"][0]["format"] == "int8") == (budget == 0.5)


def test_a_branch_that_no_sample_takes_stays_in_f32(tmp_path):
    model = text_model(
        """(float[N, 64] x) => (y) { m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m)
        y = If(c) <then_branch = t () => (p) { p = Neg(x) }, else_branch = e () => (q) { q = MatMul(x, w) }> }""",
        constants={"w": random_array(64, 64)},
    )
    assert calibrated(model, tmp_path, "--max-error=0.001").precision["layers"][0]["format"] == "f32"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("live_channels", [0, 6])
def test_channels_that_are_all_but_dead_are_fitted_too(live_channels, tmp_path):
    def faint(seed):
        sizes = np.float32([1] * live_channels + [1e-30] * (32 - live_channels))
        return random_array(1, 32, 8, 8, seed=seed) * sizes[:, None, None] * np.float32(1 if live_channels else 1e8)

    model = text_model("(float[1, 32, 8, 8] x) => (y) { y = Conv(x, w) }", constants={"w": random_array(32, 32, 2, 2)})
    report = calibrated(model, tmp_path, "--precision=int8", sample=faint)
    assert errors_on_unseen(model, report, in_folder(tmp_path), faint) < 0.04


def test_an_empty_sample_measures_nothing(tmp_path):
    (found,) = calibrated(MLP, tmp_path, "--max-error=0.03", sample=lambda at: rows(at)[: 3 - at % 4]).diagnostics
    assert (found.code, found.message) == ("bad-calibration-data", "'sample 3' has no elements")


@pytest.mark.parametrize(
    ("count", "message"), [(0, "none were given"), (3, "at least 4 samples, but has 3: 'sample 0'")]
)
def test_a_budget_needs_enough_data(count, message, tmp_path):
    (found,) = calibrated(MLP, tmp_path, "--max-error=0.03", count=count).diagnostics
    assert found.code == "bad-calibration-data" and message in found.message


@pytest.mark.parametrize("in_nibbles", [False, True])
def test_rounding_with_care_cuts_the_error_of_the_product(in_nibbles):
    x, weights = random_array(2000, 16) @ random_array(16, 128) + random_array(2000, 128), random_array(128, 50)
    nearest, careful = (
        round_weights(weights, 127, in_nibbles=in_nibbles, covariances=each) for each in ([], [np.cov(x.T)])
    )
    errors = [np.linalg.norm(x @ (each.in_scales() * each.scales - weights)) for each in (nearest, careful)]
    assert errors[1] < errors[0] / 2
    assert np.abs(careful.values).max() <= (8 if in_nibbles else 127)


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([3.0, 4.5, -1e9], [3.0, 4.0, -1e9], 0.1),
        ([3e9, 4.1e9], [3.1e9, 4e9], 0.1 * 2**0.5 / np.hypot(3.1, 4)),
        ([3.0, 4.0, 0.0], [3.0, 4.0, -1e9], 1),
        ([3.0, 4.0, 0.0], [3.0, 4.0, -np.inf], np.inf),
        ([np.nan], [1.0], np.inf),
        ([1.0], [1.0, 1.0], np.inf),
        ([0.0], [0.0], 0),
        (["a"], ["b"], np.inf),
    ],
)
def test_the_measure_of_error(actual, expected, error):
    assert np.sqrt(squared_errors([([np.array(actual)], [np.array(expected)])])) == pytest.approx(error)
