"""95% intervals and tests, which tell a loss from noise."""

import math

from pipeline.tally import Tally, mean_of

SIGNIFICANCE = 0.05
_Z = 1.959963984540054
_FEWEST_FOR_A_MEAN = 5

Interval = tuple[float, float]


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return math.inf
    return -math.inf if signal / noise == 0 else 10 * math.log10(signal / noise)


def with_interval(key: str, value: float, interval: Interval) -> dict[str, float]:
    return {key: value, f"{key}_low": interval[0], f"{key}_high": interval[1]}


def wilson_interval(hits: int, count: int) -> Interval:
    if not count:
        return math.nan, math.nan
    centre, spread = hits + _Z**2 / 2, _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
    low, high = ((centre + sign * spread) / (count + _Z**2) for sign in (-1, 1))
    return low if hits else 0.0, high if hits < count else 1.0


def paired_rate_interval(lost: int, gained: int, count: int) -> Interval:
    """For (lost - gained) / count, by Bonett and Price's adjustment, which holds for few or no changed rows too."""
    if not count:
        return math.nan, math.nan
    loss, gain = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    spread = _Z * math.sqrt((loss + gain - (loss - gain) ** 2) / (count + 2))
    return max(loss - gain - spread, -1.0), min(loss - gain + spread, 1.0)


def mcnemar_p(lost: int, gained: int) -> float:
    """The exact two-sided test: how likely a split this uneven is, if each changed row is a coin toss."""
    tosses, fewer = lost + gained, min(lost, gained)
    ways = math.lgamma(tosses + 1) - math.lgamma(fewer + 1) - math.lgamma(tosses - fewer + 1)
    term, tail = math.exp(ways - tosses * math.log(2)), 0.0
    while tail + term > tail:
        tail += term
        term *= fewer / (tosses - fewer + 1)
        fewer -= 1
    return min(1.0, 2 * tail)


def mean_with_interval(key: str, moments: Tally) -> dict[str, float]:
    """The mean of a value that each row has, with Student's interval."""
    count = moments.get("rows", 0)
    mean = mean_of(moments.get("sum"), count)
    if count < _FEWEST_FOR_A_MEAN:
        return with_interval(key, mean, (math.nan, math.nan))
    variance = max(mean_of(moments.get("squares"), count) - mean * mean, 0.0)
    spread = _student_quantile(count - 1) * math.sqrt(variance / (count - 1))
    return with_interval(key, mean, (mean - spread, mean + spread))


def _student_quantile(freedom: int) -> float:
    """Fisher's expansion around the normal quantile; within 0.03% from four degrees of freedom on."""
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
        (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
    )
    return _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))
