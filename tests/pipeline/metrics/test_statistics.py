import numpy as np
import pytest
from scipy import stats

from pipeline.metrics.accumulators import Moments
from pipeline.metrics.intervals import mcnemar_p, paired_rate_interval, student_interval, wilson_interval


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (0, 40), (7, 9), (1727, 2000), (600, 600)])
def test_wilson_interval(hits, count):
    assert wilson_interval(hits, count) == pytest.approx(
        tuple(stats.binomtest(hits, count).proportion_ci(0.95, "wilson"))
    )


@pytest.mark.parametrize(("lost", "gained"), [(1, 0), (0, 6), (3, 3), (24, 25), (686, 58), (50_000, 51_000)])
def test_mcnemar_is_the_exact_binomial_test(lost, gained):
    assert mcnemar_p(lost, gained) == pytest.approx(stats.binomtest(lost, lost + gained).pvalue, rel=1e-8, abs=0)


def test_no_changed_row_is_no_evidence():
    assert mcnemar_p(0, 0) == 1


@pytest.mark.parametrize(("loss", "gain"), [(0.1, 0.02), (0.2, 0.2), (0.03, 0.02)])
def test_the_paired_interval_covers_the_true_drop_95_times_in_100(rng, loss, gain):
    samples = rng.multinomial(1000, [loss, gain, 1 - loss - gain], 5000).tolist()
    intervals = np.array([paired_rate_interval(lost, gained, 1000) for lost, gained, _ in samples])
    assert np.mean((intervals[:, 0] <= loss - gain) & (loss - gain <= intervals[:, 1])) == pytest.approx(
        0.95, abs=0.012
    )


@pytest.mark.parametrize("count", [5, 12, 500])
def test_the_interval_of_a_mean_is_students(rng, count):
    values = rng.normal(0, 2, count)
    (moments := Moments("x")).add({"x": values})
    assert student_interval(moments) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
