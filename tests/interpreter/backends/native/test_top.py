"""TOPK_V2."""

import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.native import assert_native_matches_numpy
from tests.support.vector_widths import plainest_and_best


@plainest_and_best
@pytest.mark.parametrize(
    ("dtype", "size", "count", "index"),
    [
        ("float32", 131, 131, "int32"),
        ("float32", 4200, 9, "int64"),
        ("uint8", 64, 40, "int16"),
        ("int32", 3, 1, "int32"),
    ],
)
def test_ties_go_to_the_first_and_nan_comes_last(dtype, size, count, index, target, rng):
    b, coded = Builder(), {"scale": 0.1, "zero_point": 200} if dtype == "uint8" else {}
    results = [b.tensor((), dtype, **coded), b.tensor((), index)]
    b.op("TOPK_V2", b.input((2, size), dtype, **coded), count, out=results)
    special = [np.nan, -np.inf, np.inf, -0.0, 0.0] if dtype == "float32" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    rows = rng.choice([*special, *range(1, size // 2 + 2)], (3, 2, size)).astype(dtype)
    rows[2] = special[0]
    assert_native_matches_numpy(b.finish(*results), [rows], target, tolerance=0)
