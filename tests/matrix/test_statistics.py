import math
import random

import pytest
import simulation
from scipy import stats

from cudnn_matrix.release import statistics
from cudnn_matrix.release.results import Series, Verdict
from cudnn_matrix.release.rounds import Benchmark, Side


def times(*values):
    return Series("s", False, list(values))


def test_the_interval_is_students():
    old, new = times(1.0, 1.1, 0.9, 1.2), times(1.3, 1.5, 1.2, 1.4)
    found = statistics.judge("", old, new, 0.1, family=5)
    test = stats.ttest_ind(*([math.log(v) for v in each.values] for each in (new, old)))
    expected = test.confidence_interval(1 - 2 * 0.01 / (5 * 6))
    assert (found.low, found.high) == pytest.approx([math.exp(each) for each in expected])


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        ((1.20, 1.21, 1.20, 1.19), Verdict.SLOWER),
        ((0.80, 0.81, 0.80, 0.79), Verdict.FASTER),
        ((1.04, 1.05, 1.04, 1.03), Verdict.SAME),
        ((1.09, 1.10, 1.09, 1.08), Verdict.INCONCLUSIVE),
        ((0.90, 1.00, 1.10, 9.00), Verdict.INCONCLUSIVE),
    ],
)
def test_verdicts(candidate, verdict):
    baseline = times(*(1.0, 1.01, 0.99, 1.0) * 2)
    assert statistics.judge("", baseline, times(*candidate), 0.1, 1).verdict is verdict


def test_each_side_takes_each_place_in_turn():
    order = []
    old, new = (Side(name, lambda name=name: not order.append(name)) for name in "AB")
    benchmark = Benchmark("", old, [new], 0.1)
    for _ in range(3):
        benchmark.run_round()
    assert "".join(order) == "ABA" + "BAA" + "AAB"


def test_exact_rates():
    assert statistics.rate_interval(0, 59) == pytest.approx((0, 1 - 0.05 ** (1 / 59)))
    assert statistics.rate_interval(5, 100) == pytest.approx((0.016432, 0.112835), abs=1e-6)
    assert statistics.fails_more((3, 4), (1, 4)) == pytest.approx(17 / 70)


def test_300_runs_tie_a_5_percent_failure_to_its_lane_and_not_an_equal_one():
    rng = random.Random(0)

    def draw():
        return sum(rng.random() < 0.05 for _ in range(300)), 300

    def differ(one, other):
        p_value = min(statistics.fails_more(one, other), statistics.fails_more(other, one))
        return 2 * p_value <= statistics.FALSE_ALARMS

    assert sum(differ(draw(), (0, 300)) for _ in range(400)) >= 380
    assert sum(differ(draw(), draw()) for _ in range(400)) <= 4


@pytest.mark.parametrize("loudness", [1, 10])
def test_false_alarms_on_recorded_noise(loudness):
    assert simulation.false_alarms(300, loudness=loudness) <= 0.01


def test_a_slowdown_is_caught_on_recorded_noise():
    assert simulation.caught(340) >= 0.95


def test_the_simulation_sees_a_missing_correction(monkeypatch):
    monkeypatch.setattr(statistics, "FALSE_ALARMS", 0.01 * 17 * 6)
    assert simulation.false_alarms(300, loudness=10) > 0.01
