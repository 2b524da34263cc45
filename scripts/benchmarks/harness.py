"""Selects each system's fastest configuration, and measures the systems in alternation."""

import contextlib
import statistics
from collections.abc import Sequence
from typing import NamedTuple, Protocol


class BenchmarkResult(NamedTuple):
    configuration: str
    times: list[float]
    """Each round's seconds per target token, sentence or command."""
    peak_bytes: int
    compile_seconds: float

    @property
    def median(self) -> float:
        return statistics.median(self.times)


class Runner(Protocol):
    """One program in one configuration. It is idle outside `start` and `measure_round`."""

    def start(self) -> None:
        """Loads, compiles and warms up."""

    def measure_round(self) -> float:
        """Returns the seconds per target token, sentence or command."""

    def make_result(self, times: list[float]) -> BenchmarkResult: ...

    def stop(self) -> None:
        """Is idempotent, and may precede `start`."""


def measure_alternately(
    systems: Sequence[Sequence[Runner]], round_count: int
) -> list[BenchmarkResult]:
    """Each system has a runner for each configuration. Results exclude the selection round."""
    with contextlib.ExitStack() as stack:
        for candidates in systems:
            for runner in candidates:
                stack.callback(runner.stop)
        runners = [_select_fastest(candidates) for candidates in systems]
        times = {runner: list[float]() for runner in runners}
        for _ in range(round_count):
            for runner in runners:
                times[runner].append(runner.measure_round())
        return [runner.make_result(times[runner]) for runner in runners]


def _select_fastest(candidates: Sequence[Runner]) -> Runner:
    """Stops each slower runner immediately, to free its memory."""
    best, *others = candidates
    best.start()
    best_seconds = best.measure_round() if others else 0
    for runner in others:
        runner.start()
        seconds = runner.measure_round()
        if seconds < best_seconds:
            best, runner, best_seconds = runner, best, seconds
        runner.stop()
    return best
