import pytest
from tests.support.layouts import A, Z, model, npy, numbered, write_files, zipped

from tensorkiln.flags.parsing import UsageError
from tensorkiln.frontends import archives
from tensorkiln.triage.cases import find_cases

MODEL = model()
CASE = {"model.onnx": MODEL} | numbered(Z)


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


@pytest.fixture
def find(tmp_path):
    """Each case's model, and how many files of data it has."""

    def found(files):
        cases = find_cases([write_files(tmp_path / "suite", files)])
        return {case.name: (case.model_name, len(case.data_files)) for case in cases}

    return found


def test_loose_models_are_cases(find):
    files = {"a.onnx": MODEL, "deep/B.ONNX": MODEL, "c.onnxtxt": "", "check.mlir": "", "config.pbtxt": "name: 'x'"}
    assert set(find(files)) == {"a.onnx", "deep/B.ONNX", "c.onnxtxt", "check.mlir"}


def test_a_case_inside_a_case_has_its_own_data(find):
    files = under("outer", CASE | under("inner", CASE) | {"more/loose.onnx": MODEL, "check.mlir": "// CHECK: x"})
    assert find(files) == {
        "outer": ("model.onnx", 4),
        "outer/inner": ("model.onnx", 4),
        "outer/more/loose.onnx": ("loose.onnx", 0),
        "outer/check.mlir": ("check.mlir", 0),
    }


def test_every_model_of_a_folder_is_held_to_its_data(find):
    assert find(under("c", CASE | {"model.mlir": "", "second.onnx": MODEL})) == {
        "c": ("model.onnx", 4),
        "c/model.mlir": ("model.mlir", 4),
        "c/second.onnx": ("second.onnx", 4),
    }


def test_the_model_that_the_settings_name_has_the_data_to_itself(find):
    files = CASE | {"model.mlir": "", "second.onnx": MODEL, "case.toml": 'model = "model.mlir"'}
    assert find(under("c", files)) == {"c": ("model.mlir", 4), "c/second.onnx": ("second.onnx", 0)}


def test_data_that_is_named_after_a_model_is_its_alone(find):
    files = {"net.onnx": MODEL, "net_v2.onnx": MODEL, "net_v2_input_0.npy": npy(A)} | under("net", numbered(Z))
    assert find(files) == {"net.onnx": ("net.onnx", 4), "net_v2.onnx": ("net_v2.onnx", 1)}


def test_an_archive_in_a_folder_counts_as_a_folder(find):
    inner = zipped(under("top", CASE) | {"again.zip": zipped(under("x", CASE))})
    files = {
        "flat.zip": zipped(CASE),
        "more/deep.zip": inner,
        "photos.zip": zipped({"a.jpg": ""}),
        "cut.zip": inner[:50],
    }
    assert set(find(files)) == {"flat.zip", "more/deep.zip/top", "more/deep.zip/again.zip/x", "cut.zip"}


def test_what_may_hold_a_model_but_cannot_be_read_is_a_case_that_fails(tmp_path):
    closed = ["a.onnx.gz", "b.mlir.txt", "c.mlirbc", "d.onnx.dvc", "e.7z", "f.tar.zst"]
    harmless = {"model.onnx.txt": "a copy", "photos.rar": "", "case.toml": 'ignore = ["photos.rar"]'}
    cases = find_cases([write_files(tmp_path, CASE | dict.fromkeys(closed, "?") | harmless)])
    assert (len(cases), [case.name for case in cases if case.refusal]) == (1 + len(closed), closed)


def test_a_flag_file_of_any_name_makes_a_case_of_the_mlir_beside_it(find):
    assert find({"c/add.mlir": "", "c/args.txt": "--input=1\n--expected_output=2"}) == {"c": ("add.mlir", 1)}


def test_archives_in_an_archive_share_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_FILES", 30)
    write_files(tmp_path, {"suite.zip": zipped({f"{number}.zip": zipped(CASE) for number in range(10)})})
    assert {case.refusal and case.refusal.code for case in find_cases([tmp_path / "suite.zip"])} == {
        None,
        "archive-limit",
    }


def test_data_without_a_model_is_a_case_that_names_it(tmp_path):
    _, lost = find_cases([write_files(tmp_path, {"a/model.onnx": MODEL} | under("lost", numbered(Z)))])
    assert (lost.name, "'test_data_set_0/output_1.pb'" in lost.refusal.message) == ("lost", True)


def test_settings_that_name_a_missing_model_do_not_hide_the_others(tmp_path):
    cases = find_cases([write_files(tmp_path / "c", CASE | {"case.toml": 'model = "gone.onnx"'})])
    assert [(case.name, case.refusal and case.refusal.code) for case in cases] == [
        ("c", "bad-case-settings"),
        ("model.onnx", None),
    ]


def test_folders_that_nest_without_end_are_refused(tmp_path):
    with pytest.raises(UsageError, match="100 deep"):
        find_cases([write_files(tmp_path, {"a/" * 101 + "model.onnx": MODEL})])
