"""Times single operators that are off the tuned list against the faster of ONNX Runtime and OpenVINO."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx

import tensorkiln
from benchmarks.operator_cases import CASES
from benchmarks.peers import PEERS
from benchmarks.timing import alternate, median_speedup
from tensorkiln.accuracy.comparison import Tolerance, compare_outputs

_OURS, _ORACLE = "tensorkiln", "onnxruntime"
_TOLERANCE = Tolerance(of_largest=1e-4)
_PAUSE_SECONDS = 0.1
_LEAST_SPEEDUP = 0.5


def _start_peers(source: Path, inputs: Sequence[Any], threads: int) -> dict[str, Callable[[], Any]]:
    peers = {}
    for name, start in PEERS.items():
        try:
            peers[name] = start(source, inputs, threads)
        except Exception as refusal:
            if name == _ORACLE:
                raise
            print(f"{name} does not run the next: {type(refusal).__name__}", file=sys.stderr)
    return peers


def _measure(name: str, options: argparse.Namespace, scratch: Path) -> list[float]:
    """Prints the case's row, and gives its speed-up over the faster peer at each thread count."""
    case, source, library = CASES[name](), scratch / "model.onnx", scratch / "model.so"
    onnx.save(case.model, source)
    tensorkiln.compile(source, library)
    cells, speedups = [name], []
    for threads in options.threads:
        model, peers = tensorkiln.load(library, threads), _start_peers(source, case.inputs, threads)
        ours = partial(model.run, case.inputs)
        for check in compare_outputs(model.output_names, ours(), peers[_ORACLE](), _TOLERANCE):
            if check.kind:
                sys.exit(f"{name} is wrong on {threads} thread(s): {check.message}")
        seconds = alternate({_OURS: ours} | peers, options.rounds, _PAUSE_SECONDS if threads > 1 else 0)
        speedup, faster = min((median_speedup(seconds[_OURS], seconds[peer]), peer) for peer in peers)
        cells += [f"{1000 * statistics.median(seconds[_OURS]):.3g}", f"{speedup:.2f}x", faster]
        speedups.append(speedup)
    _print_row(cells)
    return speedups


def _print_row(cells: Sequence[str]) -> None:
    print(f"| {cells[0]:<22} |", " | ".join(f"{cell:>12}" for cell in cells[1:]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operators", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="parts of the names of the cases to run")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    names = [name for name in CASES if any(pattern in name for pattern in options.patterns or [""])]
    if not names:
        parser.error(f"no case is named so; there are: {', '.join(CASES)}")
    columns = ["operator", *(title for n in options.threads for title in (f"ms on {n}", "speed-up", "faster peer"))]
    _print_row(columns)
    _print_row(["---"] * len(columns))
    with tempfile.TemporaryDirectory() as scratch:
        results = {name: _measure(name, options, Path(scratch)) for name in names}
    for threads, speedups in zip(options.threads, zip(*results.values(), strict=True), strict=True):
        mean, least = statistics.geometric_mean(speedups), min(speedups)
        print(f"\nOn {threads} thread(s): geometric mean {mean:.2f}x, least {least:.2f}x")
    slow = [name for name, speedups in results.items() if min(speedups) < _LEAST_SPEEDUP]
    sys.exit(f"below {_LEAST_SPEEDUP}x: {', '.join(slow)}" if slow else None)


if __name__ == "__main__":
    main()
