"""The statistics, as pure functions. docs/release-test.md gives the method.

SciPy is imported where it is used, which spares the other tasks a second.
"""

import math
from collections.abc import Sequence
from statistics import fmean, geometric_mean

from cudnn_matrix.release.results import Ratio, Series, Verdict

# The chance that a whole run calls anything slower, or any lanes different, when nothing is.
FALSE_ALARMS = 0.01
# The rounds after which figures are judged. Each look spends its share of FALSE_ALARMS.
LOOKS = (4, 6, 9, 14, 20, 30)
CONFIDENCE = 0.95


def judge(name: str, baseline: Series, candidate: Series, threshold: float, family: int) -> Ratio:
    """A t interval on logarithms, for one of `family` figures. Each side needs two values."""
    from scipy.special import stdtrit

    sign = -1 if candidate.higher_is_better else 1
    old, new = ([sign * math.log(v) for v in side.values] for side in (baseline, candidate))
    old_variance, new_variance = _variance(old), _variance(new)
    freedom = len(old) + len(new) - 2
    pooled = ((len(old) - 1) * old_variance + (len(new) - 1) * new_variance) / freedom
    # Student's error is exact when nothing changed; Welch's is larger for a noisier candidate.
    variance = max(
        pooled / len(old) + pooled / len(new), old_variance / len(old) + new_variance / len(new)
    )
    tail = FALSE_ALARMS / (family * len(LOOKS))
    margin = -float(stdtrit(freedom, tail)) * math.sqrt(variance)
    change = fmean(new) - fmean(old)
    bound = math.log1p(threshold)
    if abs(change) > max(margin, bound):
        verdict = Verdict.SLOWER if change > 0 else Verdict.FASTER
    else:
        verdict = Verdict.SAME if abs(change) + margin <= bound else Verdict.INCONCLUSIVE
    means = geometric_mean(baseline.values), geometric_mean(candidate.values)
    ratios = _exp(change), _exp(change - margin), _exp(change + margin)
    return Ratio(name, candidate.unit, *means, *ratios, math.sqrt(old_variance), verdict)


def _exp(power: float) -> float:
    """Neither zero nor infinite, which JSON and a logarithmic axis cannot hold."""
    return math.exp(max(-99, min(99, power)))


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum((each - mean) ** 2 for each in values) / (len(values) - 1)


def rate_interval(failures: int, runs: int) -> tuple[float, float]:
    """Clopper and Pearson's exact interval. With no failure it is one-sided."""
    from scipy.stats import binomtest

    test = binomtest(failures, runs, alternative="two-sided" if failures else "less")
    interval = test.proportion_ci(CONFIDENCE)
    return float(interval.low), float(interval.high)


def fails_more(one: tuple[int, int], other: tuple[int, int]) -> float:
    """Fisher's exact p-value that `one` fails more than `other`; each is (failures, runs)."""
    from scipy.stats import hypergeom

    runs, failures = one[1] + other[1], one[0] + other[0]
    return float(hypergeom.sf(one[0] - 1, runs, failures, one[1]))


def follows_seed(failures: int, runs: int, replays: int, failed_replays: int) -> bool | None:
    """Whether failing seeds fail again. None if a test this bad might do so by chance."""
    if failed_replays < replays:
        return False
    return True if (failures / runs) ** replays < 1 - CONFIDENCE else None


def odds_of_bad(seen: tuple[int, int], good: tuple[int, int], bad: tuple[int, int]) -> float:
    """The logarithm of how much likelier `seen` is at the bad end's rate than at the good end's."""
    from scipy.stats import betabinom

    def likelihood(failures: int, runs: int) -> float:
        # Jeffreys' prior, so that an end with no failure does not rule one out.
        return float(betabinom.logpmf(*seen, failures + 0.5, runs - failures + 0.5))

    return likelihood(*bad) - likelihood(*good)
