"""python -m benchmarks.mlir_text: how long MLIR takes to parse and verify, at each of several sizes."""

from __future__ import annotations

import argparse
import contextlib
import time
from collections.abc import Callable

import numpy as np

from tensorkiln.diagnostics import CompileError, Findings
from tensorkiln.ir.text import parse_module

_ROW = "!torch.vtensor<[1,384],f32>"
_RESOURCE_BYTES = 1_000_000


def _torch_function(lines: list[str]) -> str:
    head = f"func.func @main(%v0: {_ROW}) -> {_ROW} attributes {{torch.onnx_meta.opset_version = 21 : si64}} {{"
    return "\n".join([head, *lines, f"  return %v0 : {_ROW}", "}\n"])


def resources(megabytes: int) -> str:
    """That many megabytes of weights, which take twice as many hex digits."""
    count, blob = _RESOURCE_BYTES // 4, np.random.default_rng(0).bytes(_RESOURCE_BYTES).hex().upper()
    lines = [
        f"  %c{n} = torch.vtensor.literal(dense_resource<w{n}> : tensor<{count}xf32>) : !torch.vtensor<[{count}],f32>"
        for n in range(megabytes)
    ]
    entries = ",\n".join(f'w{n}: "0x08000000{blob}"' for n in range(megabytes))
    return f"{_torch_function(lines)}{{-#\ndialect_resources: {{ builtin: {{\n{entries}\n}} }}\n#-}}\n"


def onnx_operations(count: int) -> str:
    attributes = "{torch.onnx.alpha = 1.000000e-02 : f32, torch.onnx.beta = 5.000000e-01 : f32}"
    operation = 'torch.operator "onnx.HardSigmoid"'
    return _torch_function(
        [f"  %v{n + 1} = {operation}(%v{n}) {attributes} : ({_ROW}) -> {_ROW}" for n in range(count)]
    )


def loop_operations(count: int) -> str:
    lines = "".join(f"  %v{n + 1} = arith.addi %v{n}, %v{n // 2} : i64\n" for n in range(count))
    return f"func.func @main(%v0: i64) -> i64 {{\n{lines}  return %v{count} : i64\n}}\n"


def nested_modules(depth: int) -> str:
    return "module {" * depth + "}" * depth


_SERIES: dict[str, tuple[Callable[[int], str], tuple[int, ...]]] = {
    "MB of resources": (resources, (25, 50, 100)),
    "torch.operator ops": (onnx_operations, (12_500, 25_000, 50_000, 100_000)),
    "arith ops": (loop_operations, (12_500, 25_000, 50_000, 100_000)),
    "nested modules": (nested_modules, (1_000_000,)),
}


def _parse(text: str) -> tuple[float, float, str]:
    """Seconds on the clock and of the processor, and the outcome."""
    findings, start, start_cpu = Findings(), time.perf_counter(), time.process_time()
    with contextlib.suppress(CompileError):
        parse_module(text, "benchmark.mlir", findings)
    return time.perf_counter() - start, time.process_time() - start_cpu, findings.outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    rounds = parser.parse_args().rounds
    print(f"{'input':>30} {'seconds':>8} {'of CPU':>8} {'µs of CPU each':>15}  outcome")
    for label, (write, sizes) in _SERIES.items():
        for size in sizes:
            text = write(size)
            seconds, cpu, outcome = sorted(_parse(text) for _ in range(rounds))[rounds // 2]
            print(
                f"{f'{size:,} {label}':>30} {seconds:8.3f} {cpu:8.3f} {cpu / size * 1e6:15.1f}  {outcome}", flush=True
            )


if __name__ == "__main__":
    main()
