"""How long a run takes."""

from __future__ import annotations

import platform
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Latency:
    """In seconds. `spread` is the range of the middle half of the runs, which is what noise amounts to."""

    median: float
    fastest: float
    spread: float
    runs: int
    cpu: str


def measure_latency(run: Callable[[], object], *, seconds: float, least_runs: int = 3) -> Latency:
    """Runs it for about `seconds`, and at least `least_runs` times. The caller has warmed it up."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < least_runs:
        run()
        times.append(time.perf_counter() - start)
    times.sort()
    spread = times[len(times) * 3 // 4] - times[len(times) // 4]
    return Latency(statistics.median(times), times[0], spread, len(times), _cpu_model())


@cache
def _cpu_model() -> str:
    """Linux names an x86 by its model, and an Arm by its part number."""
    description = Path("/proc/cpuinfo")
    found = description.exists() and re.search(r"^(?:model name|CPU part)\s*: (.+)", description.read_text(), re.M)
    return found[1] if found else platform.processor() or platform.machine()


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"
