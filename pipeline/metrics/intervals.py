"""Intervals and tests, which tell a loss from noise. SciPy is imported by those that need it.

`alpha` is how often an interval may miss the true value, half of that on each side. Counts may be fractions, where
rows that depend on each other count for less than one.
"""

import math
from statistics import NormalDist

from pipeline.metrics.accumulators import Moments

SIGNIFICANCE = 0.05
FEWEST_ROWS = 5
"""The fewest rows for an interval that is estimated from the rows' own spread."""
_NEARLY_NORMAL = 500
_LARGEST_EXPONENT = 709

Interval = tuple[float, float]
NO_INTERVAL = math.nan, math.nan


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


def exponential(value: float) -> float:
    return math.inf if value > _LARGEST_EXPONENT else math.exp(value)


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return math.inf
    return -math.inf if signal / noise == 0 else 10 * math.log10(signal / noise)


def normal_quantile(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - alpha / 2)


def wilson_interval(hits: float, count: float, alpha: float = SIGNIFICANCE) -> Interval:
    if not count:
        return NO_INTERVAL
    z = normal_quantile(alpha)
    centre = hits + z**2 / 2
    spread = z * math.sqrt(hits * (count - hits) / count + z**2 / 4)
    low, high = ((centre + sign * spread) / (count + z**2) for sign in (-1, 1))
    return low if hits else 0.0, high if hits < count else 1.0


def paired_rate_interval(lost: float, gained: float, count: float, alpha: float = SIGNIFICANCE) -> Interval:
    """The interval of (lost - gained) / count, with Bonett and Price's adjustment.

    It holds for few or no changed rows too.
    """
    if not count:
        return NO_INTERVAL
    loss, gain = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    spread = normal_quantile(alpha) * math.sqrt((loss + gain - (loss - gain) ** 2) / (count + 2))
    return max(loss - gain - spread, -1.0), min(loss - gain + spread, 1.0)


def mcnemar_p(lost: float, gained: float) -> float:
    """The exact two-sided test: how likely a split this uneven is, if each changed row is a coin toss."""
    from scipy.special import betainc

    return 1.0 if lost == gained else min(1.0, 2 * float(betainc(max(lost, gained), min(lost, gained) + 1, 0.5)))


def count_interval(count: float, alpha: float) -> Interval:
    """The interval of the mean of a Poisson count, by Garwood's exact method."""
    from scipy.special import gammaincinv

    low = float(gammaincinv(count, alpha / 2)) if count else 0.0
    return low, float(gammaincinv(count + 1, 1 - alpha / 2))


def share_interval(hits: float, count: float, alpha: float) -> Interval:
    """The interval of hits / count, by Clopper and Pearson's exact method."""
    from scipy.special import betaincinv

    low = float(betaincinv(hits, count - hits + 1, alpha / 2)) if hits else 0.0
    return low, float(betaincinv(hits + 1, count - hits, 1 - alpha / 2)) if hits < count else 1.0


def student_interval(moments: Moments, alpha: float = SIGNIFICANCE, design_effect: float = 1) -> Interval:
    """Student's interval of a mean. The number of rows is divided by the `design_effect`."""
    if (count := moments.rows.value / design_effect) < FEWEST_ROWS:
        return NO_INTERVAL
    spread = student_quantile(count - 1, alpha) * math.sqrt(moments.variance / (count - 1))
    return moments.mean - spread, moments.mean + spread


def student_quantile(freedom: float, alpha: float) -> float:
    if freedom >= _NEARLY_NORMAL:  # the series' first term is then enough, and spares a small job the import
        z = normal_quantile(alpha)
        return z + (z**3 + z) / (4 * freedom)
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - alpha / 2))
