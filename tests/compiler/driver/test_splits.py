import numpy as np
import pytest

import tensorkiln
from tensorkiln.diagnostics import Outcome
from tensorkiln.driver.splits import compile_split, read_splits, split_output
from tensorkiln.flags import Flags

THREE = """\
// RUN: cd /tmp && iree-compile %s --iree-llvmcpu-target-cpu=generic \\
// RUN:   --iree-input-demote-f64-to-f32 -o out.vmfb &> log
// -----
func.func @same(%x: f64) -> f64 {
  // ----------------
  return %x : f64
}
// -----
func.func @broken(%x: f64) -> f64 {
  return %y : f64
}
// -----
// RUN: iree-compile %s --iree-opt-const-eval=false -O1
func.func @same(%x: f64) -> f64 {
  return %x : f64
}
// -----
"""


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_each_split_has_its_own_flags_outcome_and_library(encode, tmp_path):
    (source := tmp_path / "three.MLIR").write_bytes(encode(THREE))
    splits = read_splits(source, Flags())
    assert [(x.flags.target_cpu, x.flags.opt_level) for x in splits] == [("generic", 3), ("generic", 3), ("host", 1)]
    libraries = [split_output(tmp_path / "out.so", split, 3) for split in splits]
    reports = list(map(compile_split, splits, libraries))
    assert [report.outcome for report in reports] == [Outcome.OK, Outcome.INVALID, Outcome.OK]
    assert reports[1].diagnostics[0].location.line == 10
    assert sorted(path.name for path in tmp_path.glob("*.so")) == ["out.1.so", "out.3.so"]
    for library, dtype in ((libraries[0], np.float32), (libraries[2], np.float64)):
        assert tensorkiln.load(library).run([np.array(2, dtype)])[0].dtype == dtype


def test_explicit_flags_override_the_run_line_even_with_their_defaults(tmp_path):
    (source := tmp_path / "three.mlir").write_text(THREE)
    flags = read_splits(source, Flags(demote_f64_to_f32=False))[0].flags
    assert (flags.demote_f64_to_f32, flags.target_cpu) == (False, "generic")


def test_a_run_line_that_cannot_be_followed_is_blamed_at_its_line(tmp_path):
    (source := tmp_path / "gpu.mlir").write_text("\n// RUN: iree-compile %s --iree-hal-target-backends=cuda\nmodule {}")
    with pytest.raises(tensorkiln.CompileError) as raised:
        tensorkiln.compile(source, tmp_path / "out.so")
    (found,) = raised.value.diagnostics
    assert (found.location.line, "cuda" in found.message) == (2, True)
