"""Compares two revisions of an adapter in one run, by counts and by ratios of times."""

import math
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from headrace_conformance.scorecards._bench import Bench
from headrace_conformance.scorecards._probe.workload import Figures

# By the end of a figure's name: the most that the candidate may cost over the base.
_COUNTS = {"_calls": 1.1, "_modules": 1.05, "_requests": 1.25, "allocated_bytes": 1.25}
# Halfway to the 15% that must be caught, so that noise has the same room on either side.
_TIMES = {"_cpu_seconds": 1.075, "_seconds": 1.5}

# Added to both sides. Where a request carries thousands, a few more polls are no regression, and
# neither is one turn given to another process in a run of milliseconds.
_SLACK = {"_requests": 0.01, "allocated_bytes": 50.0, "_cpu_seconds": 0.0, "_seconds": 1e-6}

_MOST_COUNT_PAIRS, _MOST_TIME_PAIRS = 5, 61
_QUICK_MESSAGES = 200


@dataclass(frozen=True)
class Ratio:
    """One figure, from runs of the base and the candidate that took turns."""

    name: str
    base: Sequence[float]
    candidate: Sequence[float]
    limit: float

    def _of_pairs(self) -> list[float]:
        slack = _by_ending(_SLACK, self.name) or sys.float_info.min
        pairs = zip(self.base, self.candidate, strict=True)
        return [(candidate + slack) / (base + slack) for base, candidate in pairs]

    @property
    def ratio(self) -> float:
        return statistics.median(self._of_pairs())

    @property
    def is_clear(self) -> bool:
        """A sign test: chance would seldom put so many more pairs on one side of the limit."""
        lead = sum(1 if each > self.limit else -1 for each in self._of_pairs())
        return abs(lead) >= 3 * math.sqrt(len(self.base))

    @property
    def regressed(self) -> bool:
        return self.ratio > self.limit

    def __str__(self) -> str:
        return (
            f"{'WORSE' if self.regressed else 'ok':5} {self.name:26} {self.ratio:5.2f}x "
            f"(limit {self.limit:g}x; {min(self.base):.4g} to {min(self.candidate):.4g}; "
            f"{len(self.base)} pair(s))"
        )


def _by_ending(table: dict[str, float], name: str) -> float | None:
    return next((value for ending, value in table.items() if name.endswith(ending)), None)


def compare(base: Bench, candidate: Bench, *, quick: bool = False) -> list[Ratio]:
    """A quick comparison is too short to judge times, and leaves them out."""
    size = {"messages": _QUICK_MESSAGES} if quick else {}

    def traffic(bench: Bench, **settings: object) -> Figures:
        figures = bench.run("traffic.backlog", **size, **settings) if bench.producer else {}
        return figures | bench.invoke(**size, **settings) if bench.event_source else figures

    def counts(bench: Bench) -> Figures:
        figures = traffic(bench, count_calls=True)
        if bench.producer:
            figures |= bench.run("traffic.allocation", **size)
        return figures | bench.run("starts.worker") if bench.consumer else figures

    sides = base, candidate
    ratios = _in_pairs(counts, sides, _COUNTS, _MOST_COUNT_PAIRS, lambda each: not each.regressed)
    if not quick:
        ratios += _in_pairs(traffic, sides, _TIMES, _MOST_TIME_PAIRS, lambda each: each.is_clear)
    return ratios


def _in_pairs(
    run: Callable[[Bench], Figures],
    sides: tuple[Bench, Bench],
    limits: dict[str, float],
    most: int,
    is_settled: Callable[[Ratio], bool],
) -> list[Ratio]:
    """Takes pairs until every figure is settled, so a noisy machine gets more of them."""
    runs: dict[Bench, list[Figures]] = {side: [] for side in sides}
    for pair in range(most):
        for bench in reversed(sides) if pair % 2 else sides:
            runs[bench].append(run(bench))
        ratios = list(_ratios(runs[sides[0]], runs[sides[1]], limits))
        if all(map(is_settled, ratios)):
            break
    return ratios


def _ratios(
    base: list[Figures], candidate: list[Figures], limits: dict[str, float]
) -> Iterator[Ratio]:
    for name in sorted(base[0] | candidate[0]):
        if limit := _by_ending(limits, name):
            before, after = ([each.get(name, 0) for each in side] for side in (base, candidate))
            yield Ratio(name, before, after, limit)
