import numpy as np
import pytest

from pipeline.metrics.confusion import NO_CLASS
from pipeline.predictors.heads import top_class


@pytest.mark.parametrize("shape", [(5, 3), (13, 9, 21), (67, 65, 21), (1, 5001, 2), (4100, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_the_top_class_is_the_first_highest_and_none_with_a_nan(shape, dtype, rng):
    scores = rng.integers(-3, 3, shape).astype(dtype)
    if scores.dtype.kind == "f":
        is_odd = rng.random(shape) < 0.3 / shape[-1]
        scores[is_odd] = rng.choice([np.nan, np.inf, -np.inf], is_odd.sum())
    expected = np.where(np.isnan(scores).any(axis=-1), NO_CLASS, scores.argmax(axis=-1))
    with_classes_first = np.moveaxis(np.moveaxis(scores, -1, 0).copy(), 0, -1)
    np.testing.assert_array_equal(top_class(scores), expected, strict=True)
    np.testing.assert_array_equal(top_class(with_classes_first), expected, strict=True)
    np.testing.assert_array_equal(top_class(scores[::-1]), expected[::-1], strict=True)
