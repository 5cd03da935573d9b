"""Compiles whole models, and prints their latency beside ONNX Runtime and OpenVINO, with accuracy and compile cost."""

from __future__ import annotations

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tensorkiln
from benchmarks import further_zoo, zoo
from benchmarks.peers import PEERS
from benchmarks.process_cost import Cost, measure
from benchmarks.timing import alternate, median_speedup
from tensorkiln.accuracy.comparison import compare_outputs
from tensorkiln.accuracy.precision import output_precisions
from tensorkiln.accuracy.tolerances import choose_tolerance
from tensorkiln.data.datasets import Interface
from tensorkiln.flags import Flags
from tensorkiln.triage.validation.subjects import Subject

_OURS = "tensorkiln"
_PAUSE_SECONDS = 0.1
_RECIPES = zoo.RECIPES | further_zoo.RECIPES


@dataclass(frozen=True)
class Result:
    """`error` is relative to the largest expected output. A speed-up above 1 means that we are faster."""

    model: str
    threads: int
    milliseconds: dict[str, float]
    speedups: dict[str, float]
    error: float
    faults: list[str]
    compilation: Cost


def _accuracy(source: Path, outputs: Sequence[Any], expected: Sequence[Any]) -> tuple[float, list[str]]:
    """The worst error, and what `--validate` would find wrong with each output."""
    module = Subject.read(source, Flags()).module
    tolerance = choose_tolerance(module, Flags(), None, is_recorded=True)
    precisions = output_precisions(module, is_recorded=True)
    checks = compare_outputs(Interface.of(module).output_names, outputs, expected, tolerance, precisions)
    error = max(check.error / (check.largest or 1) for check in checks)
    return error, [f"{check.name}: {check.message}" for check in checks if check.kind]


def _benchmark(name: str, options: argparse.Namespace, scratch: Path) -> Iterator[Result]:
    folder = zoo.build(name, options.zoo, _RECIPES)
    source, library = folder / "model.onnx", scratch / "model.so"
    command = Path(sys.executable).with_name("tensorkiln")
    compilation = measure([command, "compile", source, "-o", library, *shlex.split(options.flags)])
    inputs, expected = zoo.read_tensors(folder, "input"), zoo.read_tensors(folder, "output")
    for threads in options.threads:
        ours = partial(tensorkiln.load(library, threads).run, inputs)
        contenders = {_OURS: ours} | {peer: PEERS[peer](source, inputs, threads) for peer in options.peers}
        seconds = alternate(contenders, options.rounds, _PAUSE_SECONDS if threads > 1 else 0)
        milliseconds = {contender: 1000 * statistics.median(times) for contender, times in seconds.items()}
        speedups = {peer: median_speedup(seconds[_OURS], seconds[peer]) for peer in options.peers}
        yield Result(name, threads, milliseconds, speedups, *_accuracy(source, ours(), expected), compilation)


def _print_row(cells: Sequence[object]) -> None:
    print(f"| {cells[0]:<14} |", " | ".join(f"{cell:>14}" for cell in cells[1:]), "|", flush=True)


def _print_header(peers: Sequence[str]) -> None:
    timings = [*(f"{name} ms" for name in (_OURS, *peers)), *(f"vs {peer}" for peer in peers)]
    columns = ["model", "threads", *timings, "error", "compile s", "compile MB"]
    _print_row(columns)
    _print_row(["---"] * len(columns))


def _print_result(result: Result) -> None:
    _print_row(
        [
            result.model,
            result.threads,
            *(f"{time:.4g}" for time in result.milliseconds.values()),
            *(f"{speedup:.2f}x" for speedup in result.speedups.values()),
            f"{result.error:.1e}" + " WRONG" * bool(result.faults),
            f"{result.compilation.seconds:.1f}",
            f"{result.compilation.peak_bytes / 1e6:.0f}",
        ]
    )


def _print_means(results: Sequence[Result], thread_counts: Sequence[int]) -> None:
    # The MLP measures the cost of a call, not of kernels.
    counted = [result for result in results if result.speedups and result.model != "mlp"]
    for threads in thread_counts if counted else ():
        speedups = [min(result.speedups.values()) for result in counted if result.threads == threads]
        mean = statistics.geometric_mean(speedups)
        print(
            f"\nAgainst the faster peer on {threads} thread(s): geometric mean {mean:.2f}x, least {min(speedups):.2f}x"
        )


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        default=list(zoo.RECIPES),
        help=f"by default {', '.join(zoo.RECIPES)}; also {', '.join(further_zoo.RECIPES)}; or all",
    )
    parser.add_argument("--zoo", type=Path, default=Path("build/zoo"), help="where models are built, or found built")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--flags", default="", help="for the compiler, as in --flags='-O2 --target-cpu=x86-64-v3'")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args()
    options.models = list(_RECIPES) if options.models == ["all"] else options.models
    for name in options.models:
        if name not in _RECIPES and not (options.zoo / name / zoo.DATA_FOLDER).is_dir():
            parser.error(f"'{name}' is neither a known model nor a case folder in {options.zoo}")
    return options


def main() -> None:
    options = _parse_options()
    results, failures = [], []
    _print_header(options.peers)
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.models:
            try:
                for result in _benchmark(name, options, Path(scratch)):
                    _print_result(result)
                    results.append(result)
            except (subprocess.CalledProcessError, tensorkiln.RunError) as error:
                failures.append(f"{name}: {error}")
    _print_means(results, options.threads)
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in results], indent=2))
    failures += [f"{each.model}, {each.threads} thread(s): {fault}" for each in results for fault in each.faults]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
