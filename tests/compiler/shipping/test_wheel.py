import subprocess
import sys
from importlib.metadata import Distribution
from pathlib import Path

import numpy as np
import pytest
from tests.support.handwritten import scaler

from tensorkiln.codegen.link import link_shared
from tensorkiln.diagnostics import UnsupportedError
from tensorkiln.shipping.wheel import write_wheel


def make_wheel(folder, **options):
    program = scaler(folder, 3, **options)
    link_shared(program, folder / "model.so")
    return write_wheel(program, folder / "model.so", "1.0", folder / "dist")


@pytest.mark.parametrize("external_weights", [False, True])
def test_an_installed_wheel_runs_with_numpy_alone(tmp_path, external_weights):
    wheel, site = make_wheel(tmp_path, name="Tripler", external_weights=external_weights), tmp_path / "site"
    install = ("pip", "install", "--quiet", "--offline", "--no-deps", "--python", sys.executable, "--target", site)
    subprocess.run([sys.executable, "-m", "uv", *install, wheel], check=True)
    assert next(iter(Distribution.discover(path=[str(site)]))).requires == ["numpy"]
    for entry in Path(np.__file__).parents[1].glob("numpy*"):
        (site / entry.name).symlink_to(entry)
    script = "import Tripler; print(Tripler.run({'x': [1, 2]})[0], Tripler.load(threads=1).input_names)"
    assert subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd=site, text=True) == "[3. 6.] ['x']\n"


def test_a_wheel_repeats_to_the_byte(tmp_path):
    assert make_wheel(tmp_path).read_bytes() == make_wheel(tmp_path).read_bytes()


def test_a_name_that_python_cannot_import_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="'json'"):
        make_wheel(tmp_path, name="json")
