from pathlib import Path

import pytest
from tests.support.handwritten import build_scaler

from tensorkiln.codegen import build_cache, toolchain
from tensorkiln.targets.platforms import find_platform


def test_a_damaged_cache_never_reaches_a_library(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKILN_CACHE_DIR", str(tmp_path / "cache"))
    expected = build_scaler(tmp_path / "first.so", 2).read_bytes()
    runtime = toolchain.runtime_object(find_platform(None))
    whole = runtime.read_bytes()
    assert b"memory" in whole
    runtime.write_bytes(whole.replace(b"memory", b"m3mory"))
    assert build_scaler(tmp_path / "second.so", 2).read_bytes() == expected
    assert runtime.read_bytes() == whole


@pytest.mark.parametrize(
    "spoil",
    [Path.unlink, lambda file: file.write_bytes(b""), lambda file: file.with_name("stray").touch()],
    ids=["removed", "emptied", "joined"],
)
def test_a_changed_folder_is_built_once_more(tmp_path, monkeypatch, spoil):
    monkeypatch.setenv("TENSORKILN_CACHE_DIR", str(tmp_path))
    builds = []

    def build(scratch):
        builds.append(scratch)
        (scratch / "part").write_text("whole")
        return [scratch / "part"]

    spoil(build_cache.built_once("parts", build) / "part")
    for _ in range(2):
        assert (build_cache.built_once("parts", build) / "part").read_text() == "whole"
    assert len(builds) == 2
