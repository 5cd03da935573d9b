import numpy as np
import pytest
from tests.support.compiling import REFERENCE, assert_matches_oracle, assert_outputs, build, rejection_of
from tests.support.models import node_model, random_array

from tensorkiln import RunError

CLOSE = {"oracle": REFERENCE, "of_largest": 2e-6}


@pytest.mark.parametrize("length", [1, 17, 61, 400, 3 * 5 * 7 * 11 * 13])
def test_a_known_length_may_have_any_factors(length):
    assert_matches_oracle(*node_model("DFT", random_array(3, length, 2)), **CLOSE)


@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(1, 0, 1), (2, 1, 0), (2, 1, 1)])
def test_a_run_time_length_crops_or_pads(parts, inverse, onesided):
    x = random_array(2, 20, 3, parts)
    model, _ = node_model("DFT", x, np.int64(8), axis=1, opset=17, inverse=inverse, onesided=onesided, dynamic=True)
    assert_matches_oracle(model, *([x, np.array(length)] for length in (1, 2, 7, 16, 20, 33, 128)), **CLOSE)


def test_a_long_prime_length_is_quick_and_precise():
    x = random_array(1, 100_003, 1, dtype=np.float64)
    model, inputs = node_model("DFT", x, dynamic=True)
    assert_matches_oracle(model, inputs, oracle=REFERENCE, rtol=0, atol=1e-9)


def test_a_run_time_axis_is_checked():
    x = random_array(3, 4, 5, 2)
    model, _ = node_model("DFT", x, None, np.int64(0))
    assert_matches_oracle(model, *([x, np.array(axis)] for axis in (0, 1, -2, -4)), **CLOSE)
    with pytest.raises(RunError, match="last axis"):
        build(model).run([x, np.array(-1)])


@pytest.mark.parametrize("constant", [(), (1, 2)])
def test_frames_are_windowed(constant):
    x, window = random_array(2, 1000, 1), np.hanning(400).astype(np.float32)
    model, inputs = node_model("STFT", x, np.int64(160), window, constant=constant, dynamic=True)
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x[..., 0], 400, 1)[:, ::160] * window)
    assert_outputs(build(model).run(inputs), [np.stack([spectra.real, spectra.imag], -1)], of_largest=2e-6)


def test_every_bin_of_a_steady_signal_has_a_phase():
    steady, window = (
        np.repeat(random_array(2000, 1, 1), 20, 1),
        np.sin(np.arange(20, dtype=np.float32) * np.pi / 20) ** 2,
    )
    model, inputs = node_model("STFT", steady, np.int64(5), window, constant=[1, 2])
    assert build(model).run(inputs)[0].any(-1).all()


def test_a_mel_matrix_of_real_size_matches():
    operands = np.int64(80), np.int64(400), np.int64(16000), np.float32(20), np.float32(7600)
    assert_matches_oracle(*node_model("MelWeightMatrix", *operands), oracle=REFERENCE)


@pytest.mark.parametrize(
    ("op", "operands", "complaint"),
    [
        ("DFT", [random_array(2, 4, 3)], "size 1 or 2"),
        ("DFT", [random_array(2, 4, 1), np.int64(0)], "must be positive"),
        ("STFT", [random_array(1, 8, 1), np.int64(0)], "frame step is 0"),
        ("STFT", [random_array(1, 8, 1), np.int64(1), random_array(9)], "longer than the signal"),
    ],
)
def test_a_wrong_size_is_explained(op, operands, complaint):
    assert complaint in str(rejection_of(node_model(op, *operands, constant=range(1, len(operands)))[0]))


def test_the_mean_and_the_highest_frequency_of_a_real_signal_are_real():
    model, inputs = node_model("DFT", random_array(150, 30, 1), onesided=1)
    spectra = build(model).run(inputs)[0]
    assert_outputs([spectra], REFERENCE.run(model, inputs), of_largest=2e-6)
    assert not spectra[:, [0, -1], 1].any()
