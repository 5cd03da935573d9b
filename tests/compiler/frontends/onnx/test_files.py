import io
import pickle
import random
import shutil
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
from tests.support.models import random_array, text_model
from tests.support.reading import constants_of, only_error, read, refusal

from tensorkiln.diagnostics import CompileError, Outcome
from tensorkiln.frontends import archives

WEIGHTS = {"w": random_array(600), "v": random_array(600, seed=1)}


def weighted():
    return text_model("(float[600] x) => (float[600] y) { t = Add(x, w) y = Mul(t, v) }", constants=WEIGHTS)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return buffer.getvalue()


def written(folder, contents, name="m.onnx"):
    (folder / name).write_bytes(contents)
    return folder / name


@pytest.fixture
def export(tmp_path):
    """A model with its weights in a file beside it."""
    (tmp_path / "export").mkdir()
    onnx.save(weighted(), tmp_path / "export/m.onnx", save_as_external_data=True, location="weights.bin")
    return tmp_path / "export/m.onnx"


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def assert_has_weights(function):
    assert all(np.array_equal(constants_of(function)[name], array) for name, array in WEIGHTS.items())


@pytest.mark.parametrize(
    ("contents", "phrase"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (zipped({"archive/data.pkl": "", "archive/version": "3"}), "PyTorch checkpoint"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2), "PyTorch checkpoint"),
        (pickle.dumps({"a": 1}), "pickle"),
        (b'\x50\0\0\0\0\0\0\0{"w":', "safetensors"),
        (b"Entry not found", "text that starts with 'Entry not found'"),
        (b"module {\n}\n", "MLIR text"),
        (weighted().SerializeToString()[:3000], "truncated: it has 3,000 bytes of at least 4,9"),
        (onnx.numpy_helper.from_array(np.ones(2)).SerializeToString(), "without a graph"),
        (b"\x07\x01" * 50, "binary data"),
        (zipped({"notes.txt": "hello"}), "only 'notes.txt'"),
        (zipped({"a.onnx": "", "b.onnx": ""}), "2 models"),
        (zipped({"a.onnx": bytes(range(256))})[:-30], "cannot unpack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_says_what_it_seems_to_be(tmp_path, contents, phrase):
    error = refusal(written(tmp_path, contents))
    assert error.outcome is Outcome.INVALID
    assert phrase in error.diagnostics[0].message


def test_no_truncation_or_damage_gives_anything_but_a_diagnostic(tmp_path):
    model = text_model(
        """(bool c, float[N, 2] x) => (float[N, 2] y) {
            y = If(c) <then_branch = t() => (a) { a = local.F <k = 2.0> (x) },
                       else_branch = e() => (b) { b = Add(x, w) }>
        } <domain: "local", opset_import: ["": 23]>
        F <k> (p) => (q) { s = Constant <value_float: float = @k> () q = Mul(p, s) }""",
        constants={"w": random_array(2), "large": random_array(260)},
        domains={"local": 1},
    )
    whole, chooser = model.SerializeToString(), random.Random(0)
    structure = [place for place in range(len(whole)) if not 400 < place < len(whole) - 300]
    refused = 0
    for trial in range(1500):
        damaged = bytearray(whole[: chooser.choice(structure)] if trial % 10 == 0 else whole)
        for place in chooser.sample(structure, 2 if trial % 10 else 0):
            damaged[place] = chooser.choice([chooser.randrange(256), damaged[place] ^ 1 << chooser.randrange(8)])
        try:
            constants_of(read(written(tmp_path, damaged)))
        except CompileError as error:
            refused += 1
            assert all(found.location.file == "m.onnx" for found in error.diagnostics)
    assert 500 < refused < 1500


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
def test_text_forms_are_read_however_they_were_saved(tmp_path, suffix):
    path = tmp_path / f"m{suffix}"
    onnx.save(text_model("(float[2] x) => (float[2] y) { y = Add(x, w) }", constants={"w": np.float32([1, 2])}), path)
    saved = written(tmp_path, b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"), f"M{suffix.upper()}")
    assert constants_of(read(saved))["w"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.onnxtxt", "<ir_version: 8>\nmain (float[2] x => (y) {}"),
        ("m.txtpb", "ir_version: 8\ngraf { }"),
        ("m.json", '{"ir_version": 8,\n"graph": ]'),
    ],
)
def test_a_syntax_error_in_a_text_form_has_its_line(tmp_path, name, text):
    found = only_error(written(tmp_path, text.encode(), name))
    assert (found.code, found.location.line) == ("syntax", 2)


def test_external_data_is_read_from_beside_the_model(export):
    assert_has_weights(read(export))
    assert_has_weights(read(export.parent))


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
def test_external_data_is_read_from_an_archive_whatever_its_name(export, tmp_path, format):
    (export.parent / "._m.onnx").write_bytes(b"a shadow copy")
    archive = shutil.make_archive(str(tmp_path / "packed"), format, tmp_path, "export")
    assert_has_weights(read(tmp_path.joinpath(archive).rename(tmp_path / "upload")))


@pytest.mark.parametrize(
    "stored", ["modèle.data".encode(), "mode\u0300le.data".encode(), "modèle.data".encode("cp437")]
)
def test_a_zips_names_are_read_as_linux_macos_and_dos_write_them_without_a_flag(export, tmp_path, stored):
    relocate(export, "modèle.data")
    stand_in = "#" * len(stored)
    archive = zipped({"m.onnx": export.read_bytes(), stand_in: (export.parent / "weights.bin").read_bytes()})
    assert_has_weights(read(written(tmp_path, archive.replace(stand_in.encode(), stored))))


def test_a_missing_or_short_data_file_is_named_once(export):
    (export.parent / "weights.bin").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in only_error(export).help
    (export.parent / "weights.bin").unlink()
    assert "'weights.bin' is missing" in only_error(export).message
    assert only_error(onnx.load(export, load_external_data=False)).code == "missing-external-data"


@pytest.mark.parametrize("location", ["../outside.bin", "sub/../../outside.bin", "..\\outside.bin", "{}/outside.bin"])
def test_external_data_may_not_leave_the_models_folder(export, tmp_path, location):
    (export.parent / "weights.bin").rename(tmp_path / "outside.bin")
    relocate(export, location.format(tmp_path))
    assert only_error(export).code == "unsafe-path"


def test_an_archive_may_hold_no_link_and_no_path_that_leaves_it(tmp_path):
    assert only_error(written(tmp_path, zipped({"../m.onnx": "x"}))).code == "unsafe-path"
    link = tarfile.TarInfo("weights.bin")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "m.onnx")
    with tarfile.open(tmp_path / "m.tar", "w") as archive:
        archive.addfile(link)
    assert only_error(tmp_path / "m.tar").code == "unsafe-path"


def test_an_archive_that_unpacks_too_large_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "FREELY_UNPACKED_BYTES", 1 << 20)
    assert refusal(written(tmp_path, zipped({"m.onnx": bytes(4 << 20)}))).outcome is Outcome.LIMIT
