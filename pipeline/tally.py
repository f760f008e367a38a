"""Small summaries that add up, so that a shard's can be stored with it and merged in any order."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Tally: TypeAlias = dict[str, Any]
"""A JSON tree of dictionaries. Its leaves are numbers, which add, and the lists that `least` makes."""

_MANTISSA_BITS = 53
_EXPONENT_STEP = 64


def add_into(total: Tally, part: Tally) -> Tally:
    for key, value in part.items():
        if isinstance(value, dict):
            total[key] = add_into(total.get(key, {}), value)
        elif isinstance(value, list):
            total[key] = least(value[0], [*entries_of(total.get(key)), *entries_of(value)])
        else:
            total[key] = total.get(key, 0) + value
    return total


def least(limit: int, entries: Iterable[Any]) -> list[Any]:
    """A leaf that keeps the `limit` smallest of all the entries that are ever added to it."""
    return [limit, *sorted(entries)[:limit]]


def entries_of(leaf: list[Any] | None) -> list[Any]:
    return leaf[1:] if leaf else []


def exact_sum(values: npt.ArrayLike) -> Tally:
    """A sum without rounding, so that it is the same however the values are split and in whatever order they come.

    It maps exponents of two to integer multiples. NaN and the infinities are counted under their own names.
    """
    numbers = np.asarray(values, np.float64).reshape(-1)
    finite = np.isfinite(numbers)
    tally: Tally = {} if finite.all() else counts_of(numbers[~finite])
    fractions, exponents = np.frexp(numbers[finite & (numbers != 0)])
    if fractions.size:
        base = (int(exponents.min()) - _MANTISSA_BITS) // _EXPONENT_STEP * _EXPONENT_STEP
        mantissas = np.ldexp(fractions, _MANTISSA_BITS).astype(np.int64).tolist()
        tally[str(base)] = sum(map(int.__lshift__, mantissas, (exponents - (_MANTISSA_BITS + base)).tolist()))
    return tally


def mean_of(total: Tally | None, count: int) -> float:
    """An `exact_sum` divided by `count` and rounded once; NaN where there is nothing to average."""
    total = total or {}
    if odd := [float(key) for key in total if not math.isfinite(float(key))]:
        return sum(odd)
    exact = sum(multiple * Fraction(2) ** int(exponent) for exponent, multiple in total.items())
    return float(Fraction(exact, count)) if count else math.nan


def counts_of(values: npt.ArrayLike) -> Tally:
    """How often each value occurs."""
    distinct, counts = np.unique(np.asarray(values), return_counts=True)
    return dict(zip(map(str, distinct.tolist()), counts.tolist()))
