"""How often `diff` errs, by its own code on simulated runs: python diff_simulation.py [TRIALS]"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cudnn_matrix.project.config import DIFF_RUNS
from cudnn_matrix.release.arrays import Array
from cudnn_matrix.release.gaps import Tolerance, judge
from cudnn_matrix.release.results import Finding

SIGMA = 1e-4
# Each gives one run's noise, in units of SIGMA, for arrays stacked along the first axis.
NOISES = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "one element in 20": lambda rng, shape: rng.standard_normal(shape) * (rng.random(shape) < 0.05),
    "one of two results": lambda rng, shape: rng.integers(2, size=(shape[0], 1, 1)),
    "the whole run drifts": lambda rng, shape: rng.standard_normal() + rng.random(shape) / 10,
}
SHAPES = {"1 number": (1, 1, 1), "1 array": (1, 64, 64), "100 arrays": (100, 4, 32)}
SHAPES["100 numbers"] = 100, 1, 1


@dataclass(frozen=True)
class InMemory(Array):
    values: np.ndarray = None

    def read(self, start, stop):
        return self.values.ravel()[start:stop]


def held(values):
    return InMemory(Path(), 0, values.shape, values.dtype.name, values.dtype, values=values)


def verdicts(old, new, tolerance=None):
    """Each side is a function that gives a run's arrays. Returns their results, and the runs."""
    sides, answer = ([], []), DIFF_RUNS
    while isinstance(answer, int):
        for runs, draw in zip(sides, (old, new), strict=True):
            while len(runs) < answer:
                runs.append({str(name): held(each) for name, each in enumerate(draw())})
        answer = judge(*sides, tolerance or Tolerance())
    return answer, len(sides[0])


def alarms(noise, shape, shift, trials):
    """The share of trials that find a difference. `shift` moves the first row of the first array,
    and then only that array counts."""
    rng, count = np.random.default_rng(0), 0
    for _ in range(trials):
        truth = rng.standard_normal(shape)
        moved = truth.copy()
        moved[0, 0] += shift * SIGMA
        old, new = (
            lambda mean=mean: (mean + SIGMA * NOISES[noise](rng, shape)).astype(np.float32)
            for mean in (truth, moved)
        )
        results, _ = verdicts(old, new)
        count += any(each.finding is Finding.DIFFERENT for each in results[: 1 if shift else None])
    return count / trials


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 400
    print("| Noise |", " | ".join(SHAPES), "|")
    for noise in NOISES:
        cells = (f"{alarms(noise, each, 0, trials):.1%}" for each in SHAPES.values())
        print(f"| {noise} |", " | ".join(cells), "|", flush=True)
    for shift in (2, 5, 10):
        cells = (f"{alarms('normal', each, shift, trials // 5):.0%}" for each in SHAPES.values())
        print(f"| a row shifted by {shift} sigma |", " | ".join(cells), "|", flush=True)
