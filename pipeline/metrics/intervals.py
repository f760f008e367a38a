"""95% intervals and tests, which tell a loss from noise. SciPy is imported by those that need it."""

import math
from statistics import NormalDist

from pipeline.metrics.accumulators import Moments

SIGNIFICANCE = 0.05
FEWEST_ROWS = 5
"""For an interval that is estimated from the rows' own spread."""
_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)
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


def wilson_interval(hits: int, count: int) -> Interval:
    if not count:
        return NO_INTERVAL
    centre, spread = hits + _Z**2 / 2, _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
    low, high = ((centre + sign * spread) / (count + _Z**2) for sign in (-1, 1))
    return low if hits else 0.0, high if hits < count else 1.0


def paired_rate_interval(lost: int, gained: int, count: int) -> Interval:
    """For (lost - gained) / count, by Bonett and Price's adjustment, which holds for few or no changed rows too."""
    if not count:
        return NO_INTERVAL
    loss, gain = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    spread = _Z * math.sqrt((loss + gain - (loss - gain) ** 2) / (count + 2))
    return max(loss - gain - spread, -1.0), min(loss - gain + spread, 1.0)


def mcnemar_p(lost: int, gained: int) -> float:
    """The exact two-sided test: how likely a split this uneven is, if each changed row is a coin toss."""
    from scipy.special import betainc

    return 1.0 if lost == gained else min(1.0, 2 * float(betainc(max(lost, gained), min(lost, gained) + 1, 0.5)))


def count_interval(count: float) -> Interval:
    """For the mean of a Poisson count, by Garwood's exact method."""
    from scipy.special import gammaincinv

    return float(gammaincinv(count, SIGNIFICANCE / 2)) if count else 0.0, float(
        gammaincinv(count + 1, 1 - SIGNIFICANCE / 2)
    )


def share_interval(hits: float, count: float) -> Interval:
    """By Clopper and Pearson's exact method."""
    from scipy.special import betaincinv

    low = float(betaincinv(hits, count - hits + 1, SIGNIFICANCE / 2)) if hits else 0.0
    return low, float(betaincinv(hits + 1, count - hits, 1 - SIGNIFICANCE / 2)) if hits < count else 1.0


def student_interval(moments: Moments) -> Interval:
    if (count := moments.rows.value) < FEWEST_ROWS:
        return NO_INTERVAL
    spread = student_quantile(count - 1) * math.sqrt(moments.variance / (count - 1))
    return moments.mean - spread, moments.mean + spread


def student_quantile(freedom: int) -> float:
    if freedom >= _NEARLY_NORMAL:  # the series' first term is then right to 1e-5, and spares a small job the import
        return _Z + (_Z**3 + _Z) / (4 * freedom)
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - SIGNIFICANCE / 2))
