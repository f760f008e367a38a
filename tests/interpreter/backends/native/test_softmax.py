"""SOFTMAX and LOG_SOFTMAX."""

import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.native import assert_native_matches_numpy
from tests.support.oracle import random_rows
from tests.support.vector_widths import each_width


@each_width
@pytest.mark.parametrize(
    ("dtype", "scale", "size", "result", "steps", "zero_point"),
    [
        ("int8", 0.02, 10, "int8", 256, -128),
        ("uint8", 0.3, 37, "uint8", 256, 0),
        ("int8", 0.05, 2, "int16", 65536, -32768),
        ("int8", 1e-4, 9000, "int16", 65536, -32768),  # the sum outgrows 32 bits
        ("int16", 1e-4, 21, "int16", 32768, 0),
    ],
)
def test_codes(dtype, scale, size, result, steps, zero_point, target, rng):
    b = Builder()
    x = b.input((3, size), dtype, scale=scale, zero_point=0 if dtype == "int16" else 100)
    module = b.finish(b.op("SOFTMAX", x, out=b.tensor((), result, scale=1 / steps, zero_point=zero_point), beta=0.9))
    assert_native_matches_numpy(module, random_rows(module, 30_000 // size, rng), target)


@each_width
@pytest.mark.parametrize(("size", "result", "steps"), [(1, "int8", 256), (2, "int16", 65536), (21, "int8", 256)])
def test_many_short_vectors_of_codes(size, result, steps, target, rng):
    b = Builder()
    x, out = b.input((37, size), "int8", scale=0.04), b.tensor((), result, scale=1 / steps, zero_point=-steps // 2)
    module = b.finish(b.op("SOFTMAX", x, out=out, beta=1.0))
    assert_native_matches_numpy(module, random_rows(module, 1500 // size, rng), target)


@each_width
@pytest.mark.parametrize("shape", [(2, 19), (19, 7)])
def test_floats_with_masked_and_undefined_entries(shape, target, rng):
    b = Builder()
    x = b.input(shape)
    module = b.finish(b.op("SOFTMAX", x, beta=2.0), b.op("LOG_SOFTMAX", x))
    (rows,) = random_rows(module, 5, rng)
    rows[0] -= 1000
    rows[1, 0, :5], rows[2, 0, -1], rows[3, 0], rows[4, 0, 0] = -np.inf, np.nan, -np.inf, np.inf
    assert_native_matches_numpy(module, [rows], target)
