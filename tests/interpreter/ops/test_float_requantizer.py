"""The float64 shortcut against the fixed-point arithmetic that it stands for, at the sums where a code changes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter.ir import DType
from interpreter.ops.numerics.epilogue import Clamp, Requantizer, Rounding
from interpreter.ops.numerics.float_requantizer import FloatRequantizer
from tests.support.layers import seeds

CHANNELS = 64


@pytest.mark.parametrize("rounding", [Rounding.TWICE, Rounding.SHORT])
@pytest.mark.parametrize("dtype", [DType.INT8, DType.UINT8, DType.INT16])
@given(seed=seeds, clamp_at_zero=st.booleans(), powers_of_two=st.booleans())
def test_every_code_is_the_fixed_point_one(rounding, dtype, seed, clamp_at_zero, powers_of_two):
    rng, (least, greatest) = np.random.default_rng(seed), dtype.bounds
    exponents = rng.uniform(-34, 4, CHANNELS)
    real = 2.0 ** (exponents.round() if powers_of_two else exponents)  # powers of two make exact ties
    zero_point = int(rng.integers(least, greatest))
    clamp = Clamp(zero_point if clamp_at_zero else least, greatest)
    requantizer = Requantizer(rounding, real, zero_point, clamp, dtype)
    bias = (rng.uniform(-1, 1, CHANNELS) * 2.0 ** rng.integers(0, 32, CHANNELS)).astype(np.int64)
    bounds = 2 ** rng.integers(4, 31, CHANNELS)

    steps = np.r_[-3:3, rng.integers(least, greatest, 100) - zero_point][:, None] + 0.5
    nudges = np.array([-1, 0, 1])[:, None, None] * 2.0 ** (requantizer.multiplier.exponent - 1)
    edges = np.round((steps + nudges) / real) - bias
    sums = np.clip(np.concatenate([edges - 1, edges, edges + 1]).reshape(-1, CHANNELS), -bounds, bounds)

    got = FloatRequantizer.of(requantizer, bias, bounds, sums.shape)(sums)
    np.testing.assert_array_equal(got, requantizer(sums.astype(np.int64) + bias), strict=True)


def test_ordinary_and_dead_channels_need_no_integer_arithmetic():
    requantizer = Requantizer(Rounding.TWICE, np.array([3e-3, 1e-9, 1e-6]), -128, Clamp(-128, 127), DType.INT8)
    in_floats = FloatRequantizer.of(requantizer, np.array([5000, -(2**30), 0]), np.array([2**20, 2**10, 2**24]), (3,))
    assert in_floats.unproven.tolist() == [2]
