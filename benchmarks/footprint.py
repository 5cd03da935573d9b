"""For each model: the time to load it, the memory that it runs in, and how much of the FMA peak it reaches."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tensorkiln
from benchmarks import zoo
from benchmarks.timing import alternate, median_speedup
from tensorkiln.runtime.signature import flatten
from tensorkiln.triage.profiling.machine_limits import measure_limits

# Each runs in a fresh process, given a model and its inputs. Memory is read while the model is in use, not at the peak.
_PROGRAM = """
import sys, time, numpy, psutil
inputs = dict(numpy.load(sys.argv[2]))
{prepare}
before, started = psutil.Process().memory_info().rss, time.perf_counter()
model = {load}
seconds = time.perf_counter() - started
for _ in range(3):
    {run}
print(seconds, psutil.Process().memory_info().rss - before)
"""
_OURS = _PROGRAM.format(prepare="from tensorkiln import load", load="load(sys.argv[1], 1)", run="model.run(inputs)")
_THEIRS = _PROGRAM.format(
    prepare="import onnxruntime; options = onnxruntime.SessionOptions(); options.intra_op_num_threads = 1",
    load="onnxruntime.InferenceSession(sys.argv[1], options)",
    run="model.run(None, inputs)",
)


def _load_and_memory(program: str, model: Path, inputs: Path) -> list[str]:
    printed = subprocess.check_output([sys.executable, "-c", program, model, inputs], text=True)
    seconds, size = map(float, printed.split())
    return [f"{1000 * seconds:.1f}", f"{size / 1e6:.0f}"]


def _share_of_peak(source: Path, library: Path, feeds: dict[str, np.typing.NDArray[np.generic]]) -> float:
    tensorkiln.compile(source, library, ["--profile"])
    model, seconds, peaks = tensorkiln.load(library, 1), [], []
    model.run(feeds)
    operations = sum(kernel.operations for kernel in model.profile())
    # The peak is that of the machine's best moment, so the model gets as many chances.
    for _ in range(4):
        seconds += alternate({"run": partial(model.run, feeds)}, 3)["run"]
        peaks.append(measure_limits(1).operations)
    return operations / min(seconds) / max(peaks)


def _against_static(source: Path, library: Path, feeds: dict[str, np.typing.NDArray[np.generic]]) -> float:
    """The speed of the library as it is, over that of one compiled for these inputs' shapes."""
    static = library.with_name("static.so")
    tensorkiln.compile(
        source, static, [f"--input-shape={name}:{'x'.join(map(str, x.shape))}" for name, x in feeds.items()]
    )
    seconds = alternate({str(path): partial(tensorkiln.load(path, 1).run, feeds) for path in (library, static)}, 15)
    return median_speedup(*seconds.values())


def _measure(folder: Path, scratch: Path) -> list[str]:
    source, library, saved = folder / "model.onnx", scratch / "model.so", scratch / "inputs.npz"
    tensorkiln.compile(source, library)
    model = tensorkiln.load(library)
    feeds = dict(zip(model.input_names, zoo.read_tensors(folder, "input"), strict=True))
    np.savez(saved, allow_pickle=False, **feeds)
    is_dynamic = not all(isinstance(size, int) for _, x in flatten(model.signature["inputs"]) for size in x["shape"])
    return [
        *_load_and_memory(_OURS, library, saved),
        *_load_and_memory(_THEIRS, source, saved),
        f"{_against_static(source, library, feeds):.2f}x" if is_dynamic else "",
        f"{_share_of_peak(source, library, feeds):.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.footprint", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(zoo.RECIPES))
    parser.add_argument("--zoo", type=Path, default=Path("build/zoo"), help="where models are built, or found built")
    options = parser.parse_args()
    columns = ["model", "load ms", "MB", "ONNX Runtime: load ms", "MB", "dynamic against static", "of the FMA peak"]
    print("|", " | ".join(columns), "|\n|", " | ".join(["---"] * len(columns)), "|")
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            print("|", " | ".join([name, *_measure(zoo.build(name, options.zoo), Path(scratch))]), "|", flush=True)


if __name__ == "__main__":
    main()
