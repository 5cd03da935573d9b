"""What this machine can do at best, measured with small programs of our own."""

from __future__ import annotations

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensorkiln.diagnostics import CompileError, Outcome
from tensorkiln.driver.compilation import compile_model
from tensorkiln.flags import Flags
from tensorkiln.runtime.model import Model, load
from tensorkiln.targets.target import resolve_target
from tensorkiln.triage.profiling.latency import measure_latency

# Enough independent sums to fill two pipes of four or five stages, and few enough for sixteen registers.
_CHAINS = 12
_TRIPS = 1_000_000
# Larger than any cache that a thread has a share of.
_STREAM_SHAPE = (256, 1 << 18)
_SECONDS = 0.25

_STREAM = """func.func @sums(%x: !torch.vtensor<[{0},{1}],f32>) -> !torch.vtensor<[{0},1],f32>
    attributes {{torch.onnx_meta.opset_version = 11 : si64}} {{
  %y = torch.operator "onnx.ReduceSum"(%x) {{torch.onnx.axes = [1 : si64]}}
      : (!torch.vtensor<[{0},{1}],f32>) -> !torch.vtensor<[{0},1],f32>
  return %y : !torch.vtensor<[{0},1],f32>
}}"""


@dataclass(frozen=True)
class MachineLimits:
    """In a second: f32 additions and multiplications, and bytes read from main memory."""

    operations: float
    bytes: float


def measure_limits(threads: int) -> MachineLimits:
    lanes = resolve_target().vector_bytes // 4
    chains, stream = _load(_chains_text(lanes), 1), _load(_STREAM.format(*_STREAM_SHAPE), threads)
    starts, data = np.arange(_CHAINS * lanes, dtype=np.float32), np.ones(_STREAM_SHAPE, np.float32)
    with ThreadPoolExecutor(threads) as pool:
        computing = measure_latency(lambda: list(pool.map(chains.run, [[starts]] * threads)), seconds=_SECONDS)
    reading = measure_latency(lambda: stream.run([data]), seconds=_SECONDS)
    return MachineLimits(2 * _CHAINS * lanes * _TRIPS * threads / computing.fastest, data.nbytes / reading.fastest)


def _load(text: str, threads: int) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "probe.mlir"), Path(folder, "probe.so")
        source.write_text(text)
        report = compile_model(source, library, Flags())
        if report.outcome is not Outcome.OK:
            raise CompileError(report.outcome, report.diagnostics)
        return load(library, threads)


def _chains_text(lanes: int) -> str:
    """Multiply-adds that wait for nothing but themselves."""
    vector, memory, chains = f"vector<{lanes}xf32>", f"memref<{_CHAINS * lanes}xf32>", range(_CHAINS)
    types = ", ".join([vector] * _CHAINS)
    return "\n".join(
        [
            f"func.func @chains(%starts: {memory}) -> f32 {{",
            *(f"%at{at} = arith.constant {at * lanes} : index" for at in chains),
            *(f"%start{at} = vector.load %starts[%at{at}] : {memory}, {vector}" for at in chains),
            f"%one = arith.constant 1 : index %trips = arith.constant {_TRIPS} : index",
            f"%half = arith.constant dense<0.5> : {vector}",
            f"%ends:{_CHAINS} = scf.for %trip = %at0 to %trips step %one",
            f"iter_args({', '.join(f'%sum{at} = %start{at}' for at in chains)}) -> ({types}) {{",
            *(f"%next{at} = math.fma %sum{at}, %half, %half : {vector}" for at in chains),
            f"scf.yield {', '.join(f'%next{at}' for at in chains)} : {types} }}",
            f"%total0 = arith.addf %ends#0, %half : {vector}",
            *(f"%total{at} = arith.addf %total{at - 1}, %ends#{at} : {vector}" for at in chains[1:]),
            f"%result = vector.reduction <add>, %total{_CHAINS - 1} : {vector} into f32",
            "return %result : f32 }",
        ]
    )
