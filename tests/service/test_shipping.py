import json
import subprocess

from tests.support.cases import X, write_case
from tests.support.services import adder, assert_problem, run_command

import tensorkiln


def test_submit_brings_back_a_bundle_a_wheel_and_a_weights_file(server, tmp_path):
    write_case(tmp_path / "case")
    flags = ("--name=net", "--bundle", "bundle", "--emit-wheel", "--external-weights")
    ended = run_command("submit", "case", "-o", "out/a.so", *flags, cwd=tmp_path, TENSORKILN_SERVER=server.url)
    assert ended.returncode == 0, ended.stderr
    library, weights, wheel = sorted(file.name for file in (tmp_path / "out").iterdir())
    assert (library, weights, wheel.partition("-")[0]) == ("a.so", "a.so.weights", "net")
    assert (tensorkiln.load(tmp_path / "out" / "a.so").run([X])[0] == -X).all()
    assert subprocess.check_output([tmp_path / "bundle" / "selftest"], text=True).endswith("passed\n")


def test_a_stated_version_is_that_of_the_wheel_whatever_was_built_before(api):
    def wheel_of(flags):
        return api.compile(adder(881), flags=f"--emit-wheel {flags}")["artifacts"][-1]

    assert wheel_of("--model-version=1.2.0")["name"].startswith("model-1.2.0-")
    assert wheel_of("--model-version=1.3.0 --validate")["name"].startswith("model-1.3.0-")
    derived = wheel_of("")
    assert derived["name"].startswith("model-1.0+")
    assert len(api.download(derived)) == derived["size"]
    assert_problem(api.offer(adder(881), flags="--model-version=latest"), 400, "--model-version cannot be 'latest'")


def test_submit_gives_the_version_that_compile_gives_and_replaces_the_last_wheel(server, tmp_path):
    flags = ("m.onnx", "--emit-wheel", "--bundle", "bundle")
    for number in (882, 883):
        (tmp_path / "m.onnx").write_bytes(adder(number))
        ended = run_command("submit", *flags, cwd=tmp_path, TENSORKILN_SERVER=server.url)
        assert ended.returncode == 0, ended.stderr
        tensorkiln.compile(tmp_path / "m.onnx", tmp_path / "here" / "m.so", "--emit-wheel")
    [wheel], [own] = tmp_path.glob("*.whl"), tmp_path.glob("here/*.whl")
    assert (wheel.name, wheel.read_bytes()) == (own.name, own.read_bytes())
    version = json.loads((tmp_path / "bundle" / "manifest.json").read_text())["version"]
    assert wheel.name.split("-")[1] == version.replace("+", "+2.")
