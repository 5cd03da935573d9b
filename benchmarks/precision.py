"""Speed against error at each precision, for us and for the peers at theirs.

`--samples` holds MODEL/calibration and MODEL/unseen, each with `test_data_set_K/input_N.pb`. `--quantised` holds the
peers' own int8 models: MODEL.xml from NNCF, and MODEL.onnx from ONNX Runtime's quantiser.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tensorkiln
from benchmarks import zoo
from benchmarks.peers import Run, onnx_runtime, open_vino
from benchmarks.process_cost import peak_bytes
from benchmarks.timing import alternate, median_speedup

_MODELS = ("resnet50", "vit_base", "minilm", "distilgpt2")
_BUDGET, _UNSEEN, _PAUSE_SECONDS = 0.03, 16, 0.1
_REFERENCE = "ONNX Runtime f32"
# Our flags, and the peers that each is held against.
_OURS = {
    "bf16": ("--precision=bf16", ("OpenVINO", _REFERENCE)),
    "int8": ("--precision=int8", ("OpenVINO int8", "ONNX Runtime int8")),
    "within 3%": (f"--max-error={_BUDGET}", ()),
}


@dataclass(frozen=True)
class Result:
    """`speedup` is over ONNX Runtime at f32. `lead` is ours over the fastest of our rivals."""

    model: str
    contender: str
    threads: int
    milliseconds: float
    speedup: float
    error: float
    lead: float | None


def _compile(source: Path, library: Path, *flags: str) -> str:
    start = time.perf_counter()
    peak = peak_bytes([Path(sys.executable).with_name("tensorkiln"), "compile", source, "-o", library, *flags])
    return f"{time.perf_counter() - start:.0f} s and {peak / 1e9:.1f} GB"


def _error(run: Run, unseen: Sequence[Sequence[Any]], expected: Sequence[Any]) -> float:
    pairs = ((np.float64(run(inputs)[0]), right) for inputs, right in zip(unseen, expected, strict=True))
    off, size = np.sum([(((actual - right) ** 2).sum(), (np.float64(right) ** 2).sum()) for actual, right in pairs], 0)
    return float(np.sqrt(off / size))


def _contenders(name: str, libraries: Mapping[str, Path], options: argparse.Namespace, threads: int) -> dict[str, Run]:
    source, quantised = options.zoo / name / "model.onnx", options.quantised / name
    return {
        _REFERENCE: onnx_runtime(source, threads),
        "ONNX Runtime int8": onnx_runtime(quantised.with_suffix(".onnx"), threads),
        "OpenVINO": open_vino(source, threads, is_held_to_f32=False),
        "OpenVINO int8": open_vino(quantised.with_suffix(".xml"), threads, is_held_to_f32=False),
        **{ours: tensorkiln.load(library, threads).run for ours, library in libraries.items()},
    }


def _benchmark(name: str, options: argparse.Namespace, scratch: Path) -> Iterator[Result]:
    source, libraries = zoo.build(name, options.zoo) / "model.onnx", {}
    for ours, (flag, _) in _OURS.items():
        data = [] if ours == "bf16" else [f"--calibration-data={options.samples / name / 'calibration'}"]
        libraries[ours] = scratch / f"{name}.{len(libraries)}.so"
        print(f"{name} {flag}: compiled in {_compile(source, libraries[ours], flag, *data)}", flush=True)
    samples = options.samples / name / "unseen"
    unseen = [zoo.read_tensors(samples, "input", f"test_data_set_{at}") for at in range(_UNSEEN)]
    errors: dict[str, float] = {}
    for threads in sorted(options.threads, reverse=True):
        runs = _contenders(name, libraries, options, threads)
        if not errors:
            expected = [runs[_REFERENCE](inputs)[0] for inputs in unseen]
            errors = {who: 0 if who == _REFERENCE else _error(run, unseen, expected) for who, run in runs.items()}
        calls = {who: partial(run, unseen[0]) for who, run in runs.items()}
        seconds = alternate(calls, options.rounds, _PAUSE_SECONDS if threads > 1 else 0)
        within = [who for who in runs if who not in _OURS and errors[who] <= _BUDGET]
        for who, times in seconds.items():
            rivals = (_OURS[who][1] or within) if who in _OURS else ()
            lead = min((median_speedup(times, seconds[rival]) for rival in rivals), default=None)
            speedup = median_speedup(times, seconds[_REFERENCE])
            yield Result(name, who, threads, 1000 * statistics.median(times), speedup, errors[who], lead)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision", description=__doc__)
    parser.add_argument("models", nargs="*", default=_MODELS)
    parser.add_argument("--samples", type=Path, required=True)
    parser.add_argument("--quantised", type=Path, required=True)
    parser.add_argument("--zoo", type=Path, default=Path("build/zoo"))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", type=Path, help="also write the results here, for benchmarks.precision_chart")
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for each in (each for name in options.models for each in _benchmark(name, options, Path(scratch))):
            lead = f", {each.lead:.2f}x its fastest rival" if each.lead else ""
            timing = f"{each.milliseconds:.1f} ms, error {each.error:.2%}"
            print(f"  {each.threads} thread(s), {each.contender}: {timing}{lead}", flush=True)
            results.append(each)
    for ours, threads in ((ours, threads) for ours in _OURS for threads in options.threads):
        leads = [each.lead or 0 for each in results if (each.contender, each.threads) == (ours, threads)]
        print(f"{ours} on {threads} thread(s): geometric mean {statistics.geometric_mean(leads):.2f}x")
    if options.json:
        options.json.write_text(json.dumps(list(map(asdict, results)), indent=2))


if __name__ == "__main__":
    main()
