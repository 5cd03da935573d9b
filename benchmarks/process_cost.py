"""The time and memory of a command, child processes included."""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.01


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def measure(command: Sequence[str | Path], repeats: int = 3) -> Cost:
    """The median time, of runs that nothing watches: sampling the memory takes most of a core. Raises on failure."""
    peak = peak_bytes(command)
    return Cost(statistics.median(_seconds(command) for _ in range(repeats)), peak)


def _seconds(command: Sequence[str | Path]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start


def peak_bytes(command: Sequence[str | Path]) -> int:
    """Of the processes' resident memory together, mapped files included."""
    peak = 0
    with psutil.Popen(command) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family), *map(_own_peak, family))
            time.sleep(_SAMPLE_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


def _own_peak(process: psutil.Process) -> int:
    """Linux's record of one process's peak, which holds what happened between two samples."""
    if not psutil.LINUX:
        return 0
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:")), 0)
