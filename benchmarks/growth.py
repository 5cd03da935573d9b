"""What ten times the size costs, for models whose compilation could easily grow faster than they do.

Each is compiled in a process of its own, after a small one has warmed it. The time is the processor's, of all threads
and the linker. Start-up is left out of it and of the memory, since it would flatter the ratios. Needs Linux.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import re
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser

import tensorkiln
from tensorkiln import own_process

_MAX_RATIO = 12
# Less than this is the allocator's noise.
_LEAST_BYTES = 1 << 20


def _parsed(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> grown {graph}')


def _concatenation(parts: int) -> onnx.ModelProto:
    inputs, names = (", ".join(form.format(at) for at in range(parts)) for form in ("float[n{0}] x{0}", "x{}"))
    return _parsed(f"({inputs}) => (y) {{ y = Concat<axis = 0>({names}) }}")


def _folded_chain(links: int) -> onnx.ModelProto:
    nodes = " ".join(f"c{at + 1} = Sin(c{at}) y{at + 1} = Mul(y{at}, c{at + 1})" for at in range(links))
    model = _parsed(f"(float[128, 128] y0) => (y{links}) {{ {nodes} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((128, 128), 0.5, np.float32), "c0"))
    return model


def _doubled_constant(times: int) -> onnx.ModelProto:
    nodes = " ".join(f"c{at + 1} = Concat<axis = 0>(c{at}, c{at})" for at in range(times))
    return _parsed(f"(float x) => (y) <float[3] c0 = {{1, 2, 3}}> {{ {nodes} r = ReduceSum(c{times}) y = Add(x, r) }}")


# Each with the smaller of its two sizes.
_MODELS: dict[str, tuple[Callable[[int], onnx.ModelProto], int]] = {
    "concatenation": (_concatenation, 600),
    "folded chain": (_folded_chain, 2000),
    "doubled constant": (_doubled_constant, 40),
}


class Cost(NamedTuple):
    seconds: float
    memory: float
    library: float


def _memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def _cost(name: str, size: int) -> Cost:
    own_process.claim()
    with tempfile.TemporaryDirectory() as scratch:
        source, library = Path(scratch, "model.onnx"), Path(scratch, "model.so")
        onnx.save(_MODELS[name][0](size), source)
        tensorkiln.compile(_MODELS[name][0](3), library)
        library.write_bytes(b"")
        Path("/proc/self/clear_refs").write_text("5")
        seconds, memory = sum(os.times()[:4]), _memory("VmRSS")
        try:
            tensorkiln.compile(source, library)
        except tensorkiln.CompileError:
            if name != "doubled constant":
                raise
        seconds, memory = sum(os.times()[:4]) - seconds, _memory("VmHWM") - memory
        return Cost(seconds, max(memory, _LEAST_BYTES), library.stat().st_size)


def _median_costs(name: str, sizes: tuple[int, int], rounds: int) -> list[Cost]:
    """The sizes take turns, so that a machine's drift hits both alike."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
        costs = [processes.apply(_cost, (name, size)) for _ in range(rounds) for size in sizes]
    return [Cost(*map(statistics.median, zip(*costs[turn::2], strict=True))) for turn in range(2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, worst = parser.parse_args().rounds, 0.0
    for name, (_, size) in _MODELS.items():
        small, large = _median_costs(name, (size, 10 * size), rounds)
        for each, cost in ((size, small), (10 * size, large)):
            made = f"a library of {cost.library / 1e6:.2f} MB" if cost.library else "refused"
            print(f"{name} of {each:,}: {cost.seconds:.2f} s, {cost.memory / 1e6:.0f} MB, {made}")
        ratios = large.seconds / small.seconds, large.memory / small.memory
        print("  {:.1f}x the time, {:.1f}x the memory".format(*ratios), flush=True)
        worst = max(worst, *ratios)
    raise SystemExit(worst > _MAX_RATIO)


if __name__ == "__main__":
    main()
