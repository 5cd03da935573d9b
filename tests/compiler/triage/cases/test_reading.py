import pickle

import numpy as np
import pytest
from tests.support.layouts import (
    FLAGS,
    A,
    B,
    Y,
    Z,
    archives_of,
    flag_lines,
    layouts,
    model,
    npy,
    npz,
    numbered,
    pb,
    write_files,
)

from tensorkiln.data.values import IGNORED, DataError
from tensorkiln.flags import Flags
from tensorkiln.ir.types import BF16, F16, F32, F64
from tensorkiln.triage.cases import find_cases, open_case
from tensorkiln.triage.cases.reading import read_data_sets
from tensorkiln.triage.validation.subjects import Subject

MARKED = Z + 100
INPUTS = "--input=2xf32=5 7\n--input=2xf32=1 2\n"


def read(case):
    return read_data_sets(case, Subject.of_split(case.splits(Flags())[0]).module)


def values(data):
    return [value if value is IGNORED else value.tolist() for value in (*data.inputs, *(data.outputs or ()))]


@pytest.fixture
def read_files(tmp_path):
    return lambda files: read(open_case(write_files(tmp_path, {"model.onnx": model()} | files)))


@pytest.mark.parametrize("layout", layouts(Z))
def test_every_layout_is_read_however_its_case_is_named(tmp_path, layout):
    folder = write_files(tmp_path / "suite/case", layouts(MARKED)[layout])
    sources = [folder, *archives_of(folder, tmp_path)]
    cases = [*map(open_case, sources), *(case for source in sources for case in find_cases([source]))]
    cases += [*find_cases([tmp_path / "suite"]), *(open_case(folder, source) for source in sources)]
    if layout != "model one level down":
        cases.append(open_case(cases[0].model))
    assert len(cases) >= 10
    for case in cases:
        assert values(read(case)[-1]) == [A.tolist(), B.tolist(), Y.tolist(), MARKED.tolist()]


@pytest.mark.parametrize(
    ("files", "phrase"),
    [
        (numbered(Z) | {"test_data_set_0/result.pb": pb(Z)}, "'test_data_set_0/result.pb' looks like test data"),
        (numbered(Z) | {"test_data_set_0/output_1 (1).pb": pb(Z)}, "output_1 (1).pb"),
        (numbered(Z) | {"test_data_set_0/output_1.pb.bak": pb(Z)}, "output_1.pb.bak"),
        (numbered(Z) | {"test_data_set_0/output_2.pb": pb(Z)}, "'test_data_set_0/output_2.pb' is none of them"),
        (numbered(Z) | {"test_data_set_0/expected_output_1.pb": pb(Z)}, "are both output 1"),
        (numbered(Z) | {"test_data_set_0/z.npy": npy(Z)}, "are both output 1"),
        (numbered(Z) | {"output_0.npy": npy(Z)}, "no inputs to go with 'output_0.npy'"),
        (numbered(Z) | {"data/case.toml": ""}, "data/case.toml"),
        ({"a.npy": npy(A), "b.npy": npy(B), "y.npy": npy(Y)}, "there is none for 'z'"),
        ({"a.npy": npy(A), "b.npy": npy(B), "logits.npy": npy(Y)}, "logits.npy"),
        ({"a.npy": npy(A), "b.npy": npy(B), "expected.csv": "4,5"}, "expected.csv"),
        ({"a.npy": npy(A), "b.npy": npy(B), "output_0.txt": "4 5"}, "output_0.txt"),
        ({"a.npy": npy(A), "b.npy": npy(B), "result.bin": Y.tobytes()}, "result.bin"),
        ({"a.npy": npy(A, B), "b.npy": npy(B)}, "'a.npy' goes on"),
        ({"data.npz": npz(a=A, b=B, answer=Y)}, "data.npz[answer]"),
        ({"data.npz": npz(A, B, Y, Z)}, "data.npz[arr_0]"),
        ({"data.npz": npz()}, "data.npz"),
        ({"data.npz": b"PK"}, "cannot read 'data.npz'"),
        ({"test_data.zip": b"PK\3\4"}, "test_data.zip"),
        ({FLAGS: INPUTS, "output_0.bin": Y.tobytes()}, "output_0.bin"),
    ],
)
def test_data_that_cannot_be_used_is_named(read_files, files, phrase):
    with pytest.raises(DataError) as error:
        read_files(files)
    assert phrase in str(error.value)


SCORER = model("(float[2] pixels) => (float[2] scores) { scores = Neg(pixels) }")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, "-5 -7\r\n") for name in ("output.txt", "y.txt", "ort_output.txt", "outputs/0.txt", "Scores.TXT")),
        *((name, "-5,-7") for name in ("scores.csv", "results.csv", "ground_truth.csv", "output_0.tsv")),
        *((name, "?") for name in ("output_0.xlsx", "output_0.bin.gz", "output_0.any", "gt.bin", "output.hdf5")),
        ("output.json", '{"scores": [-5, -7]}'),
        ("result.txt", "array([-5., -7.], dtype=float32)".encode("utf-16")),
        ("kept", npy(-A)),
        ("test_data_set_0.dvc", "outs:"),
        ("test_data.7z", b"7z\xbc\xaf"),
        ("test_data_set_0.tar.zst", b"\x28\xb5\x2f\xfd"),
        ("case.toml.txt", "[comparison]\nrtol = 0"),
        ("case (1).toml", "[comparison]\nrtol = 0"),
    ],
    ids=lambda each: each if isinstance(each, str) and "\n" not in each else "",
)
def test_no_oracle_stands_in_for_outputs_that_were_saved_in_another_form(tmp_path, name, content):
    write_files(tmp_path, {"model.onnx": SCORER, "input_0.npy": npy(A), name: content})
    for case in (open_case(tmp_path), open_case(tmp_path / "model.onnx")):
        with pytest.raises(DataError) as error:
            read(case)
        assert name in str(error.value)


def test_logs_reports_and_what_comes_with_a_model_are_no_test_data(read_files):
    others = {
        "output.txt": "1 passed in 0.2 s",
        "results.json": '{"items": [{"name": "case", "seconds": 0.2}]}',
        "labels.txt": "0 person\n1 bicycle",
        "labels.csv": "0,person\n1,bicycle",
        "compile_flags.txt": "--std=c11\n--input-charset=utf-8",
        "notes.txt": "Run it with\n--input=2xf32=1",
        "pytorch_model.bin": "",
        "input_0.npy:Zone.Identifier": "[ZoneTransfer]",
        "test_data_set_0/Thumbs.db": "",
    }
    labeller = model("(float[2] x) => (float[2] labels) { labels = Neg(x) }")
    (data,) = read_files({"model.onnx": labeller, "input_0.npy": npy(A)} | others)
    assert data.outputs is None


def test_all_of_a_folder_counts_once_one_of_its_files_is_test_data(tmp_path):
    write_files(tmp_path, {"net.onnx": SCORER, "monday/input_0.npy": npy(A), "monday/theirs.npy": npy(A)})
    with pytest.raises(DataError, match=r"theirs\.npy"):
        read(open_case(tmp_path / "net.onnx"))


def test_a_link_to_data_that_was_never_fetched_is_named(read_files, tmp_path):
    (tmp_path / "y.npy").symlink_to("nowhere")
    with pytest.raises(DataError, match=r"cannot read 'y\.npy'"):
        read_files({"a.npy": npy(A), "b.npy": npy(B), "z.npy": npy(Z)})


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("name", ["a.npy", "data.npz", "input_0.npy"])
def test_nothing_is_unpickled(read_files, tmp_path, name):
    trap = np.array([Trap(tmp_path / "sprung")])
    content = {"a.npy": npy(trap), "data.npz": npz(a=trap), "input_0.npy": pickle.dumps(trap)}[name]
    with pytest.raises(DataError, match=name):
        read_files({name: content, "b.npy": npy(B)})
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("files", "first"),
    [({"input_1.npy": npy(A), "input_2.npy": npy(B)}, A), ({"input_0.npy": npy(B), "input_1.npy": npy(A)}, B)],
)
def test_inputs_that_are_themselves_numbered_from_1(read_files, files, first):
    keras = model("(float[2] input_1, float[2] input_2) => (y) { y = Sub(input_1, input_2) }")
    assert read_files({"model.onnx": keras} | files)[0].inputs[0].tolist() == first.tolist()


def test_a_model_that_is_named_by_its_file_is_not_given_the_arrays_of_a_whole_project(tmp_path):
    write_files(tmp_path, {"net.onnx": model(), "embeddings/e.npy": npy(A), "venv/lib/tests/data/x.npy": npy(A)})
    write_files(tmp_path / "tests/other", {"model.onnx": model()} | numbered(Z))
    assert read(open_case(tmp_path / "net.onnx")) == []


def test_the_name_of_an_archives_top_folder_means_nothing(tmp_path):
    files = {"model.onnx": model(), "pytorch_model.bin": "", "case.toml": 'ignore = ["test_data"]'} | numbered(Z)
    archive, _ = archives_of(write_files(tmp_path / "test_data", files), tmp_path)
    for case in (open_case(archive), open_case(tmp_path / "test_data/model.onnx", archive)):
        assert [data.name for data in read(case)] == ["test_data_set_0"]


def test_named_test_data_must_hold_some(tmp_path):
    write_files(tmp_path, {"model.onnx": model(), "empty/notes.txt": ""})
    outcome, found = open_case(tmp_path / "model.onnx", tmp_path / "empty").splits(Flags())[0].refusal
    assert (outcome, found.message) == ("invalid", "'empty' holds no test data")


def test_a_flag_file_takes_the_sign_from_the_model_however_it_was_saved(read_files):
    lines = (
        '\ufeff--function=main\r\n\r\n# a\r\n --input=2xi8=@input_0.bin \\\r\n--device=local --Expected-Output "f32=+2"'
    )
    bytes_model = model("(uint8[2] x) => (y) { y = Size(x) }")
    (data,) = read_files({"model.onnx": bytes_model, FLAGS: lines, "input_0.bin": b"\xff\x01"})
    assert values(data) == [[255, 1], 2]


def test_a_flag_file_states_thresholds_and_ignores_outputs(read_files):
    flags = "--expected_f32_threshold=1e-6\n--expected_f16_threshold=0.02f\n--expected_bf16_threshold=1\n"
    flags += "--expected-f64-threshold 0\n--expected_output=(ignored)\n--expected_output=2xf32=3"
    (data,) = read_files({FLAGS: INPUTS + flags})
    assert data.thresholds == {F32: 1e-6, F16: 0.02, BF16: 1, F64: 0}
    assert values(data)[2:] == [IGNORED, [3, 3]]


@pytest.mark.parametrize("marks", ["@+", "++", "*", "@*"])
def test_a_flag_file_reads_one_array_after_another(read_files, marks):
    lines = [
        f"--{flag}={mark}{file}.npy" for flag, file in (("input", "i"), ("expected_output", "o")) for mark in marks
    ]
    (data,) = read_files({FLAGS: "\n".join(lines), "i.npy": npy(A, B), "o.npy": npy(Y, Z)})
    assert values(data) == [each.tolist() for each in (A, B, Y, Z)]


@pytest.mark.parametrize(
    ("lines", "phrase"),
    [
        ("--input=2xf32=@../input.bin", "line 1: the path"),
        ("--input=2xf32\ninput=2", "line 2"),
        (INPUTS + "--input=2xf32", "has 3 inputs, but the model has 2"),
        (INPUTS + "--expected_ouput=2xf32=1", "line 3"),
        (INPUTS + "--output=2xf32=1", "line 3"),
        (INPUTS + "--function=main --expected=2xf32=1", "line 3"),
        (INPUTS + "--flagfile=more.txt", "line 3"),
        (flag_lines(Z) + "\n--expected_i8_threshold=1", "line 5"),
        (flag_lines(Z) + "\n--use_relative_error", "line 5"),
        (flag_lines(Z) + "\n--expected_f32_threshold=-1", "line 5: a threshold"),
        (flag_lines(Z) + "\n--expected_f32_threshold=nan", "line 5: a threshold"),
        ("--input=@two.npy\n--input=+two.npy\n--input=+two.npy", "line 3: 'two.npy' has no more arrays"),
        ("--input=@two.npy\n--input=@two.npy", "of 'two.npy' unread"),
    ],
)
def test_a_wrong_line_of_a_flag_file_is_named(read_files, lines, phrase):
    with pytest.raises(DataError, match=phrase):
        read_files({FLAGS: lines} | ({"two.npy": npy(A, B)} if "two" in lines else {}))


def test_a_flag_file_for_another_function_is_not_held_against_this_one(tmp_path):
    text = "".join(f"func.func @{name}(%x: i32) -> i32 {{ return %x : i32 }}\n" for name in ("main", "other"))
    write_files(tmp_path, {"model.mlir": text, FLAGS: "--function=other\n--input=1\n--expected_output=1"})
    with pytest.raises(DataError, match="--entry=other"):
        read(open_case(tmp_path))
    assert len(read(open_case(write_files(tmp_path, {"case.toml": 'flags = "--entry=other"'})))) == 1
