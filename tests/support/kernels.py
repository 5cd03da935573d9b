"""Compiles for each kind of vector unit, on whatever machine the tests run, and tells which code came out."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import pytest

import tensorkiln
from tensorkiln.diagnostics.rendering import render_text
from tensorkiln.driver import compilation
from tensorkiln.driver.report import Observer
from tensorkiln.flags.parsing import parse_flags
from tensorkiln.targets.target import resolve_target

# Bytes in a vector, registers, and whether there is FMA. LLVM splits vectors that are wider than the machine's.
VECTOR_UNITS = {"sse": (16, 16, False), "avx2": (32, 16, True), "avx512": (64, 32, True), "neon": (16, 32, True)}
on_every_vector_unit = pytest.mark.parametrize("unit", VECTOR_UNITS)


@dataclass
class Compiled(Observer):
    dumps: dict
    model: object = None

    def dumped(self, dump):
        self.dumps[dump.pass_name] = dump.text

    def run(self, *inputs):
        return self.model.run(list(inputs))

    def count(self, text, after="fuse"):
        return self.dumps[after].count(text)


def compile_for(unit, model, *flags, threads=2, **changes):
    """`unit` names one of `VECTOR_UNITS`, or is None for the target that the flags give. `changes` alter the target."""

    def resolve(*arguments):
        target = resolve_target(*arguments)
        if unit is not None:
            size, registers, has_fma = VECTOR_UNITS[unit]
            target = replace(target, vector_bytes=size, vector_registers=registers, has_fma=has_fma)
        return replace(target, **changes)

    compiled = Compiled({})
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(compilation, "resolve_target", resolve):
        library, parsed = Path(folder, "model.so"), parse_flags([*flags, "--print-ir-after=fuse,plan,llvm"])
        report = compilation.compile_model(model, library, parsed.flags, compiled)
        assert report.outcome == "ok", render_text(report.diagnostics)
        compiled.model = tensorkiln.load(library, threads=threads)
    return compiled


def needs_features(*features):
    missing = set(features) - set(resolve_target().enabled_features)
    return pytest.mark.skipif(bool(missing), reason=f"this CPU lacks {sorted(missing)}")
