"""By seeded simulation: how often equal models are told apart, and how often a true loss passes a gate."""

import numpy as np
import pytest

from pipeline.conclusion.judging import estimate, judge
from pipeline.measuring.tally import Measured, Measures, Tally
from pipeline.metrics.dependence import Dependence
from pipeline.metrics.metric import Metric
from pipeline.metrics.totals import MetricSet

SETS = 300
RATE = Metric("top1", "", "rate", interval="wilson", column="score", headline=True)
MEAN = Metric("psnr", "", interval="student", column="score", headline=True)


def scores_of(metric, rng, models, rows):
    """Of equally good models, for which the same rows are hard."""
    values = rng.normal(size=rows) + rng.normal(size=(models, rows))
    return values > -1 if metric is RATE else np.exp(values / 2)


def estimated(metric, scores, units=None):
    names = [f"m{at}" for at in range(len(scores))]
    measures = Measures(names, None, MetricSet([metric]), MetricSet([]), [], [], False)
    tally = Tally(measures)
    tally.add_measured(Measured(np.arange(scores.shape[1]), {n: {"score": s} for n, s in zip(names, scores)}, {}, {}))
    dependence = Dependence()
    if units is not None:
        first, second = scores.astype(float)
        dependence.add(units, {("m0", metric.key): first, ("m1", metric.change.key): first - second})
    return estimate(measures, tally, None, dependence)


def is_told_apart(judged):
    return any(comparison.verdict != "no significant difference" for comparison in judged.comparisons)


@pytest.mark.parametrize("metric", [RATE, MEAN], ids=["rate", "mean"])
@pytest.mark.parametrize("candidates", [1, 8])
def test_many_candidates_do_not_raise_the_rate(metric, candidates, rng):
    wrong = [is_told_apart(judge(estimated(metric, scores_of(metric, rng, 1 + candidates, 300)))) for _ in range(SETS)]
    assert 0.005 < np.mean(wrong) <= 0.075


def test_many_slices_do_not_raise_the_rate(rng):
    wrong = [
        any(is_told_apart(judge(estimated(MEAN, scores_of(MEAN, rng, 2, 100)), slices=10)) for _ in range(10))
        for _ in range(SETS)
    ]
    assert 0.005 < np.mean(wrong) <= 0.075


@pytest.mark.parametrize("metric", [RATE, MEAN], ids=["rate", "mean"])
def test_copies_do_not_raise_the_rate(metric, rng):
    units = np.repeat(np.arange(100), 10)
    sets = [scores_of(metric, rng, 2, 100)[:, units] for _ in range(SETS)]
    assert np.mean([is_told_apart(judge(estimated(metric, scores, units))) for scores in sets]) <= 0.075
    assert np.mean([is_told_apart(judge(estimated(metric, scores))) for scores in sets[:50]]) > 0.3
