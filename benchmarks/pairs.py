"""The method that every comparison shares: interleaved pairs, and the median of their ratios."""

import asyncio
import gc
import itertools
import statistics
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass

PAIRS = 7


@dataclass(frozen=True)
class Result:
    work: str
    beside: str
    costs: str
    samples: list[float]
    unit: str
    target: float
    at_most: bool

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def hit(self) -> bool:
        return self.median <= self.target if self.at_most else self.median >= self.target

    def cells(self) -> dict[str, str]:
        return {
            "Work": self.work,
            "Beside": self.beside,
            "Cost": self.costs,
            "Median": f"{self.median:.3g}{self.unit}",
            "Range": f"{min(self.samples):.3g} to {max(self.samples):.3g}",
            "Target": f"{'≤' if self.at_most else '≥'} {self.target:g}{self.unit}",
            "Verdict": "hit" if self.hit else "**MISS**",
        }

    def __str__(self) -> str:
        cells = self.cells()
        beside = f" beside {self.beside}, {self.costs}" if self.beside else ""
        return (
            f"{'hit ' if self.hit else 'MISS'} {self.work}: {cells['Median']} "
            f"(target {cells['Target']}; range {cells['Range']}){beside}"
        )


@dataclass(frozen=True)
class Comparison:
    work: str
    ours: Callable[[], float]
    """Runs once, and gives the cost in seconds for each unit of work."""

    beside: str
    theirs: Callable[[], float]
    target: float
    """The least that their cost over ours should be."""

    at_most: bool = False
    """The target is instead the most that our cost over theirs should be."""

    pairs: int = PAIRS
    runs_headrace: bool = True
    """False for a floor, whose `ours` does the work with no library."""

    def measure(self) -> Result:
        turns = take_turns(self.ours, self.theirs)
        pairs = list(itertools.islice(turns, 1, self.pairs + 1))  # the first one warms up
        ratios = [ours / theirs if self.at_most else theirs / ours for ours, theirs in pairs]
        medians = map(statistics.median, zip(*pairs, strict=True))
        costs = " against ".join(map(self.describe, medians))
        return Result(self.work, self.beside, costs, ratios, "x", self.target, self.at_most)

    def describe(self, seconds: float) -> str:
        return f"{seconds * 1e3:.3g} ms" if seconds >= 999.5e-6 else f"{seconds * 1e6:.3g} µs"


@dataclass(frozen=True)
class Ceiling:
    """A figure that has no other side."""

    work: str
    samples: Callable[[], list[float]]
    """Runs once, and gives one sample or more."""

    target: float
    unit: str = ""
    runs: int = 5
    runs_headrace: bool = True

    def ours(self) -> float:
        return statistics.median(self.samples())

    def measure(self) -> Result:
        samples = [sample for _ in range(self.runs) for sample in self.samples()]
        return Result(self.work, "", "", samples, self.unit, self.target, at_most=True)

    def describe(self, figure: float) -> str:
        return f"{figure:.3g}{self.unit}"


def take_turns(*sides: Callable[[], float]) -> Iterator[tuple[float, float]]:
    """The costs of two sides, pair after pair. The sides take turns to go first."""
    for order in itertools.cycle([(1, 0), (0, 1)]):
        costs = {}
        for side in order:
            gc.collect()  # so that neither pays for the other's garbage
            costs[side] = sides[side]()
        yield costs[0], costs[1]


def on_new_loop(work: Callable[..., Awaitable[float]], *args, **kwargs) -> Callable[[], float]:
    return lambda: asyncio.run(work(*args, **kwargs))


def chosen(rows: Iterable[Comparison | Ceiling], text: str) -> Iterator[Comparison | Ceiling]:
    return (row for row in rows if text.casefold() in row.work.casefold())


def results(comparisons: Iterable[Comparison | Ceiling]) -> Iterator[Result]:
    for comparison in comparisons:
        result = comparison.measure()
        print(result, flush=True)
        yield result


def main(comparisons: Iterable[Comparison | Ceiling]) -> None:
    misses = [result for result in results(comparisons) if not result.hit]
    sys.exit(1 if misses else 0)
