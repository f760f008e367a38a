import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from interpreter.ops.numerics.product import exact_type, sum_bounds


@given(weights=st.lists(st.integers(-128, 127), min_size=1, max_size=5), ends=st.tuples(*[st.integers(-255, 255)] * 2))
def test_the_bound_is_the_largest_partial_sum(weights, ends):
    low, high = sorted(ends)
    # A term that is left out counts as an input of zero.
    largest = max(abs(np.dot(weights, x)) for x in itertools.product((low, 0, high), repeat=len(weights)))
    assert sum_bounds(np.array(weights, np.int8), low, high) == largest


def test_float32_is_chosen_up_to_its_last_whole_number():
    assert exact_type(np.full((2, 1024), -128, np.int8), 128) is np.float32
    assert exact_type(np.full((2, 1025), -128, np.int8), 128) is np.float64
