import shutil

import numpy as np
import pytest
from tests.support.models import text_model
from tests.support.narrowing import perceptron, right_output, samples, write_data_sets, write_perceptron

import tensorkiln
from tensorkiln.diagnostics import Findings
from tensorkiln.driver.splits import read_split
from tensorkiln.flags import Flags
from tensorkiln.triage.cases import find_cases, open_case, open_upload, with_local_calibration
from tensorkiln.triage.cases import samples as reader

SAMPLES = samples(12)


def read(folder, model=None):
    flags = Flags(precision="int8", calibration_data=str(folder))
    [split] = with_local_calibration(open_case(None), flags).splits(flags, model or perceptron())
    return split.calibration.read(read_split(split, Findings()), flags)


def each(save):
    def write(folder):
        folder.mkdir()
        for at, x in enumerate(SAMPLES):
            save(folder, at, x)
        return folder

    return write


def with_outputs(folder, at, x):
    np.save(folder / f"x_{at}.npy", x)
    np.save(folder / f"output_{at}.npy", x[0])
    (folder / "README.md").write_text("photos")


def in_one_npz(folder):
    np.savez(folder.with_name("all.npz"), *SAMPLES)
    return folder.with_name("all.npz")


LAYOUTS = {
    "data sets": lambda folder: write_data_sets(folder, SAMPLES, right_output),
    "zip": lambda folder: shutil.make_archive(write_data_sets(folder, SAMPLES), "zip", folder.parent, folder.name),
    "tar": lambda folder: shutil.make_archive(write_data_sets(folder, SAMPLES), "gztar", folder),
    "npy": each(lambda folder, at, x: np.save(folder / f"Photo {at}.npy", x)),
    "numbered": each(lambda folder, at, x: np.save(folder / f"input_{at}.npy", x)),
    "npz": each(lambda folder, at, x: np.savez(folder / f"{at}.npz", label=at, x=x, y=x)),
    "unnamed npz": each(lambda folder, at, x: np.savez_compressed(folder / f"{at}.npz", pixels=x)),
    "outputs beside": each(with_outputs),
    "one npz": in_one_npz,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_samples_in_natural_order(tmp_path, layout):
    found = read(LAYOUTS[layout](tmp_path / "out"))
    np.testing.assert_array_equal([sample.inputs for sample in found], [[x] for x in SAMPLES])


def test_several_inputs_go_by_name_or_number(tmp_path):
    model = text_model("(float[1] a, float[1] b) => (y) { y = Sub(a, b) }")
    one, two = np.float32([1]), np.float32([2])
    np.savez(tmp_path / "0.npz", b=two, a=one)
    np.savez(tmp_path / "1.npz", one, two)
    (tmp_path / "more").mkdir()
    np.save(tmp_path / "more/b.npy", two)
    np.save(tmp_path / "more/a.npy", one)
    assert [sample.inputs for sample in read(tmp_path, model)] == [[one, two]] * 3


def test_the_flag_the_keyword_and_a_cases_own_folder_give_the_same_bytes(tmp_path):
    model = write_perceptron(tmp_path / "case")
    folder = write_data_sets(tmp_path / "case/calibration", SAMPLES)
    tensorkiln.compile(model, tmp_path / "a.so", ["--precision=int8", "--calibration-data", folder])
    tensorkiln.compile(model, tmp_path / "b.so", "--precision=int8", calibration_data=LAYOUTS["npy"](tmp_path / "n"))
    tensorkiln.compile(model.parent, tmp_path / "c.so", "--precision=int8")
    tensorkiln.compile(model, tmp_path / "bare.so", "--precision=int8")
    assert len({(tmp_path / f"{name}.so").read_bytes() for name in "abc"}) == 1
    assert tensorkiln.load(tmp_path / "a.so").signature["precision"]["checked_on"] == 3
    assert "checked_on" not in tensorkiln.load(tmp_path / "bare.so").signature["precision"]


def refusal(tmp_path, folder):
    with pytest.raises(tensorkiln.CompileError) as raised:
        tensorkiln.compile(perceptron(), tmp_path / "m.so", "--max-error=3%", calibration_data=folder)
    [found] = raised.value.diagnostics
    return f"{found.code}: {found.message}"


def holding(value):
    return np.where(np.arange(64) == 5, np.float32(value), SAMPLES[0])


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (SAMPLES[0][:, :60], "has the shape [16, 60], but input 'x' takes [?, 64]"),
        (SAMPLES[0][0], "has the shape [64]"),
        (SAMPLES[0].astype(np.float64), "has type float64, but the model takes float32"),
        (holding(np.nan), "holds NaN, at [0, 5]"),
        (holding(-np.inf), "holds an infinity"),
        (None, "is not an ONNX TensorProto"),
    ],
)
def test_a_bad_sample_is_named(tmp_path, bad, words):
    folder = write_data_sets(tmp_path / "typical", [*SAMPLES[:5], SAMPLES[5] if bad is None else bad])
    if bad is None:
        (folder / "test_data_set_5/input_0.pb").write_bytes(b"\xff" * 9)
    message = refusal(tmp_path, folder)
    assert message.startswith("bad-calibration-data")
    assert "'typical/test_data_set_5/input_0.pb'" in message
    assert words in message


def test_too_little_or_too_much_is_refused(tmp_path, monkeypatch):
    assert "no such folder" in refusal(tmp_path, tmp_path / "few")
    (tmp_path / "few").mkdir()
    assert "holds no samples" in refusal(tmp_path, tmp_path / "few")
    (tmp_path / "few/cat.jpg").touch()
    assert "no inputs, only 'few/cat.jpg'" in refusal(tmp_path, tmp_path / "few")
    assert "few/test_data_set_1/input_0.pb" in refusal(tmp_path, write_data_sets(tmp_path / "few", SAMPLES[:2]))
    monkeypatch.setattr(reader, "MAX_BYTES", 5000)
    assert refusal(tmp_path, tmp_path / "few").startswith("calibration-limit")
    (tmp_path / "few/cut.zip").write_bytes(b"PK\x03\x04")
    monkeypatch.undo()
    assert "cannot unpack 'few/cut.zip'" in refusal(tmp_path, tmp_path / "few")


def test_samples_are_neither_test_data_nor_a_case(tmp_path):
    write_perceptron(tmp_path / "case")
    for folder in ("case/Calibration", "calibration"):
        write_data_sets(tmp_path / folder, SAMPLES[:1])
    [case] = find_cases([tmp_path])
    assert (case.name, case.data_files, len(case.calibration_files())) == ("case", {}, 1)
    flags = Flags(calibration_data=str(LAYOUTS["npy"](tmp_path / "case/samples")))
    assert not with_local_calibration(open_case(tmp_path / "case/model.onnx"), flags).data_files


def test_samples_with_outputs_stay_test_data_too(tmp_path):
    model = write_perceptron(write_data_sets(tmp_path, SAMPLES[:1], right_output))
    assert len(with_local_calibration(open_case(model), Flags(calibration_data=str(tmp_path))).data_files) == 2


def test_an_upload_and_its_settings_follow_no_path(tmp_path):
    outside = write_data_sets(tmp_path / "outside", SAMPLES)
    model = write_perceptron(tmp_path / "upload")
    (model.parent / "case.toml").write_text(f'flags = "--precision=int8 --calibration-data={outside}"')
    [split] = open_upload(model.parent, model.name).splits(Flags(calibration_data=str(outside)))
    assert split.calibration is None
    with pytest.raises(tensorkiln.CompileError, match="no files under 'calibration/'"):
        tensorkiln.compile(model, tmp_path / "m.so")
