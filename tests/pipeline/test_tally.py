import json
import math
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from pipeline.tally import add_into, entries_of, exact_sum, least, mean_of


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.randoms(use_true_random=False))
def test_a_mean_is_exact_however_the_values_are_split_and_stored(values, random):
    random.shuffle(values)
    cut, total = random.randrange(len(values)), {}
    for part in (values[cut:], values[:cut]):
        add_into(total, json.loads(json.dumps(exact_sum(part), allow_nan=False)))
    assert mean_of(total, len(values)) == float(sum(map(Fraction, values)) / len(values))


def test_what_is_not_finite_stays_visible():
    assert mean_of(exact_sum([1, math.inf]), 2) == math.inf
    assert math.isnan(mean_of(add_into(exact_sum([-math.inf]), exact_sum([math.inf])), 2))
    assert math.isnan(mean_of(exact_sum([1, math.nan]), 2))
    assert math.isnan(mean_of({}, 0))


def test_a_ranking_keeps_the_least_entries_of_all_parts():
    total = {}
    for part in ([5, 1, 9], [], [4, 0, 7]):
        add_into(total, {"deep": {"best": least(3, part)}})
    assert entries_of(total["deep"]["best"]) == [0, 1, 4]
