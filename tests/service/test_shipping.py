import subprocess

from tests.support.cases import X, write_case
from tests.support.services import run_command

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
