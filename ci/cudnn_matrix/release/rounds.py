"""Interleaves the sides of a comparison, and adds rounds until its figures are decided."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from cudnn_matrix.release.results import Ratio, Timing, Verdict
from cudnn_matrix.release.statistics import LOOKS, judge


@dataclass(eq=False)
class Side:
    name: str
    # Runs one process and adds its figures to `timing`; False if it gave none. None if stored.
    measure: Callable[[], bool] | None
    timing: Timing = field(default_factory=Timing)


@dataclass
class Benchmark:
    """One workload. A side that fails leaves it."""

    workload: str
    baseline: Side
    candidates: list[Side]
    # The fraction by which two speeds may differ and count as the same.
    threshold: float
    rounds: int = 0
    broken: bool = False

    def run_round(self) -> None:
        # The baseline runs twice, against itself. Each side takes each place in turn.
        order = [self.baseline, *self.candidates, self.baseline]
        shift = self.rounds % len(order)
        for side in order[shift:] + order[:shift]:
            if side.measure and not side.measure():
                if side is self.baseline:
                    self.broken = True
                    return
                self.candidates.remove(side)
        self.rounds += 1

    def ratios(self, candidate: Side, family: int) -> list[Ratio]:
        return [
            judge(name, series, candidate.timing.figures[name], self.threshold, family)
            for name, series in self.baseline.timing.figures.items()
            if name in candidate.timing.figures
        ]

    def is_open(self, family: int) -> bool:
        if self.broken or self.rounds == LOOKS[-1]:
            return False
        return self.rounds not in LOOKS or any(
            ratio.verdict is Verdict.INCONCLUSIVE
            for side in self.candidates
            for ratio in self.ratios(side, family)
        )


def family_of(benchmarks: Sequence[Benchmark]) -> int:
    return sum(
        len(benchmark.baseline.timing.figures) * len(benchmark.candidates)
        for benchmark in benchmarks
    )


def run_rounds(
    benchmarks: Sequence[Benchmark], has_time: Callable[[], bool]
) -> Iterator[Benchmark]:
    """Yields a benchmark before each round. Those up to the first look ignore the budget."""
    running = list(benchmarks)
    while running := [
        benchmark for benchmark in running if benchmark.is_open(family_of(benchmarks))
    ]:
        for benchmark in running:
            if benchmark.rounds >= LOOKS[0] and not has_time():
                return
            yield benchmark
            benchmark.run_round()
