"""MLIR text for tests: small modules, their errors, and upstream MLIR's opinion of them."""

import subprocess
import sys
from pathlib import Path

import pytest
from tests.support.compiling import build, rejection_of

from tensorkiln.diagnostics import CompileError, Findings
from tensorkiln.ir.text import parse_module, print_module

SAMPLES = Path(__file__).parent / "mlir_samples"


def parse(text, **options):
    return parse_module(text, "m.mlir", Findings(), **options)


def parse_error(text, **options):
    with pytest.raises(CompileError) as raised:
        parse(text, **options)
    return raised.value


def lines_and_codes(error):
    return [(found.location.line, found.code) for found in error.diagnostics]


def assert_round_trips(text, **options):
    assert print_module(parse(text, allow_unregistered=True), **options) == text


def upstream(text, *flags):
    """The text as IREE's build of MLIR reads and prints it."""
    command = [Path(sys.executable).with_name("iree-opt"), "--allow-unregistered-dialect", *flags]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


def vtensor(shape, dtype="f32"):
    return f"!torch.vtensor<[{shape}],{dtype}>"


def torch_function(arguments, results, body, name="main", opset=21, extra=""):
    """`body` starts on the second line."""
    attributes = f"torch.onnx_meta.opset_version = {opset} : si64{extra}"
    return f"func.func @{name}({arguments}) -> ({results}) attributes {{{attributes}}} {{\n{body.strip()}\n}}\n"


def compile_text(text, folder, *flags):
    """The loaded model."""
    source = folder / "m.mlir"
    source.write_text(text)
    return build(source, *flags)


def compile_error(text, folder, *flags):
    source = folder / "m.mlir"
    source.write_text(text)
    return rejection_of(source, *flags)
