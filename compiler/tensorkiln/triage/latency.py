"""How long a run takes."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Latency:
    """In seconds. `spread` is the range of the middle half of the runs, which is what noise amounts to."""

    median: float
    fastest: float
    spread: float
    runs: int


def measure_latency(run: Callable[[], object], *, seconds: float, least_runs: int = 3) -> Latency:
    """Runs it for about `seconds`, and at least `least_runs` times. The caller has warmed it up."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < least_runs:
        run()
        times.append(time.perf_counter() - start)
    times.sort()
    spread = times[len(times) * 3 // 4] - times[len(times) // 4]
    return Latency(statistics.median(times), times[0], spread, len(times))


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"
