"""Times contenders against each other in alternating rounds, so that a machine's drift hits all of them alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

_SHORTEST_TURN_SECONDS = 0.02


def alternate(contenders: Mapping[str, Callable[[], object]], rounds: int, pause: float = 0) -> dict[str, list[float]]:
    """Each contender's seconds for a call, round by round. The pause lets the last one's threads stop spinning."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for call in contenders.values():
        _take_turn(call)
    for number in range(rounds):
        for name in reversed(seconds) if number % 2 else seconds:
            time.sleep(pause)
            seconds[name].append(_take_turn(contenders[name]))
    return seconds


def median_speedup(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return statistics.median(their / our for our, their in zip(ours, theirs, strict=True))


def _take_turn(call: Callable[[], object]) -> float:
    """The better of two calls, or the median of many short ones."""
    seconds: list[float] = []
    deadline = time.perf_counter() + _SHORTEST_TURN_SECONDS
    while (start := time.perf_counter()) < deadline or len(seconds) < 2:
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median_low(seconds)
