"""The fixed costs: compiling a one-node model in a warm process, loading it, and calling it from Python."""

from __future__ import annotations

import statistics
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import tensorkiln
from benchmarks.peers import PEERS
from benchmarks.timing import alternate, median_speedup

_MODEL = '<ir_version: 8, opset_import: ["": 17]> one_node (float[8] x) => (float[8] y) { y = Relu(x) }'
_ROUNDS = 15


def main() -> None:
    inputs = [np.ones(8, np.float32)]
    with tempfile.TemporaryDirectory() as scratch:
        source, library = Path(scratch, "model.onnx"), Path(scratch, "model.so")
        onnx.save(onnx.parser.parse_model(_MODEL), source)
        steps: dict[str, Callable[[], object]] = {
            "compile": partial(tensorkiln.compile, source, library),
            "load": partial(tensorkiln.load, library),
        }
        for name, step in steps.items():
            print(f"{name}: {1e3 * statistics.median(timeit.repeat(step, number=1, repeat=_ROUNDS)):.1f} ms")
        ours = partial(tensorkiln.load(library).run, {"x": inputs[0]})
        seconds = alternate({"ours": ours, "theirs": PEERS["onnxruntime"](source, inputs, 1)}, _ROUNDS)
    speedup = median_speedup(seconds["ours"], seconds["theirs"])
    print(f"call: {1e6 * statistics.median(seconds['ours']):.1f} us, {speedup:.2f}x as fast as ONNX Runtime")


if __name__ == "__main__":
    main()
