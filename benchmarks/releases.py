"""Times the zoo's libraries against another installation's, such as a release's. Each runs in its own runtime."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import tensorkiln
from benchmarks import zoo
from benchmarks.timing import alternate, median_speedup

_PAUSE_SECONDS = 0.01


def _loader_of(command: Path) -> Callable[[Path, int], Any]:
    """The runtime imports nothing else of its package, so it loads beside ours under another name."""
    asking = [command.with_name("python"), "-I", "-c", "import tensorkiln.runtime as it; print(it.__file__)"]
    spec = spec_from_file_location("their_runtime", subprocess.check_output(asking, text=True).strip())
    assert spec is not None
    sys.modules[spec.name] = module_from_spec(spec)
    load: Callable[[Path, int], Any] = import_module(f"{spec.name}.model").load
    return load


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.releases", description=__doc__)
    parser.add_argument("command", type=Path, help="the other installation's `tensorkiln`")
    parser.add_argument("--zoo", type=Path, default=Path("build/zoo"))
    parser.add_argument("--rounds", type=int, default=15)
    options, speedups = parser.parse_args(), {1: list[float](), 2: list[float]()}
    commands = {"ours": Path(sys.executable).with_name("tensorkiln"), "theirs": options.command}
    loaders = {"ours": tensorkiln.load, "theirs": _loader_of(options.command)}
    for name in zoo.RECIPES:
        folder = zoo.build(name, options.zoo)
        inputs = zoo.read_tensors(folder, "input")
        with tempfile.TemporaryDirectory() as scratch:
            for whose, command in commands.items():
                compiling = [command, "compile", folder / "model.onnx", "-o", Path(scratch, f"{whose}.so")]
                subprocess.run(compiling, check=True, capture_output=True)
            for threads, found in speedups.items():
                runs = {x: partial(loaders[x](Path(scratch, f"{x}.so"), threads).run, inputs) for x in commands}
                found.append(median_speedup(*alternate(runs, options.rounds, _PAUSE_SECONDS).values()))
        print(name, *(f"{found[-1]:.3f}x" for found in speedups.values()), flush=True)
    print("geometric means", *(f"{statistics.geometric_mean(found):.3f}x" for found in speedups.values()))


if __name__ == "__main__":
    main()
