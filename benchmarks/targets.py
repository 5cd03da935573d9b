"""Checks real models on the targets that this machine is not: `python -m benchmarks.targets [--zoo DIR]`.

It needs qemu-user, AArch64's C library and Node. Each model is checked by its own bundle's self-test, as a user would.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from macholib import MachO, SymbolTable
from tests.conformance.emulated import failures_on_aarch64, varied_cases

import tensorkiln
from benchmarks import zoo

NODE_CASES = 200
_QEMU = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "selftest")
_RUNS = (
    ("resnet50", "aarch64-linux-gnu", _QEMU),
    ("minilm", "aarch64-linux-gnu", _QEMU),
    ("mobilenetv2", "wasm32", ("node", "selftest.mjs")),
)


def _bundle(case: Path, triple: str, folder: Path) -> Path:
    print(f"{case.name} for {triple}", flush=True)
    bundle = folder / f"{case.name}-{triple}"
    tensorkiln.compile(case, folder / "library", [f"--target-triple={triple}"], bundle=bundle)
    return bundle


def _exports_the_abi(bundle: Path) -> bool:
    symbols = SymbolTable.SymbolTable(MachO.MachO(str(bundle / "libmodel.dylib"))).extdefsyms
    exported = sorted(name.decode()[1:] for _, name in symbols if not name.startswith(b"__"))
    print("exports", *exported)
    declared = (bundle / "model.h").read_text().partition("static inline")[0]
    return exported == sorted(set(re.findall(r"\b(model_\w+)\(", declared)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", type=Path, default=Path("build/zoo"), help="where models are built, or found built")
    models = parser.parse_args().zoo
    with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
        passed = [
            subprocess.run(command, cwd=_bundle(zoo.build(name, models), triple, Path(folder))).returncode == 0
            for name, triple, command in _RUNS
        ]
        passed.append(_exports_the_abi(_bundle(zoo.build("mobilenetv2", models), "arm64-apple-darwin", Path(folder))))
    failures = failures_on_aarch64(varied_cases(NODE_CASES))
    print(*failures, f"{NODE_CASES - len(failures)} of {NODE_CASES} node cases match on AArch64", sep="\n")
    return 0 if all(passed) and not failures else 1


if __name__ == "__main__":
    sys.exit(main())
