"""Runs the release test's own rounds and verdicts on recorded timing noise.

usage: simulation.py [TESTS]
"""

import json
import random
import sys
from pathlib import Path
from statistics import geometric_mean

from cudnn_matrix.project.config import Project
from cudnn_matrix.release.results import Series, Verdict
from cudnn_matrix.release.rounds import Benchmark, Side, family_of, run_rounds

SETTINGS = Project.at(Path(__file__).resolve().parents[2]).matrix.release
RECORD = json.loads(Path(__file__).with_name("timing-noise.json").read_text())


def _relative(values):
    # Values lie closer to their own mean than to the true one, which the power makes up for.
    power = (len(values) / (len(values) - 1)) ** 0.5
    return [(each / geometric_mean(values)) ** power for each in values]


PROCESSES = [
    dict(zip(figures, row, strict=True))
    for figures in RECORD["samples-a-second"].values()
    for row in zip(*map(_relative, figures.values()), strict=True)
]
FIGURES = list(PROCESSES[0])


def release_test(rng, slowed=None, candidates=1, loudness=1):
    """The figures called slower. Whole processes are drawn, so figures stay correlated."""
    seconds = 0

    def side(slowed):
        def measure():
            nonlocal seconds
            seconds += RECORD["seconds-a-process"]
            for name, noise in rng.choice(PROCESSES).items():
                value = noise**loudness / (1.15 if name == slowed else 1)
                made.timing.figures.setdefault(name, Series("", True, [])).values.append(value)
            return True

        made = Side("", measure)
        return made

    sides = [side(slowed) for _ in range(candidates)]
    benchmark = Benchmark("", side(None), sides, SETTINGS.threshold / 100)
    warm_up = (1 + candidates) * RECORD["seconds-a-process"]
    list(run_rounds([benchmark], lambda: warm_up + seconds < SETTINGS.budget))
    ratios = [
        r for each in benchmark.candidates for r in benchmark.ratios(each, family_of([benchmark]))
    ]
    return {each.name for each in ratios if each.verdict is Verdict.SLOWER}


def false_alarms(tests, **options):
    rng = random.Random(1)
    return sum(bool(release_test(rng, **options)) for _ in range(tests)) / tests


def caught(tests, **options):
    """Each figure is slowed in turn."""
    rng = random.Random(2)
    slowed = [FIGURES[index % len(FIGURES)] for index in range(tests)]
    return sum(each in release_test(rng, each, **options) for each in slowed) / tests


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1700
    for options in ({}, {"candidates": 3}, {"loudness": 3}, {"loudness": 10}):
        alarms, power = false_alarms(count, **options), caught(count, **options)
        print(f"{options or 'as recorded'}: {alarms:.2%} false alarms, {power:.2%} caught")
