"""Accuracies that LiteRT's reference kernels give on public data."""

import numpy as np
import pytest

from interpreter import Interpreter
from tests.support.feeding import feed
from tests.support.shared import SHARED, needs_shared


@needs_shared
@pytest.mark.parametrize(
    ("data", "keys", "expected"),
    [
        ("vww_coco_96", {"std": 255}, {"vww_f32": 91, "vww_int8": 91}),
        ("kws_mfcc_int8_1000", {}, {"kws_hybrid": 905, "kws_int8": 901}),
    ],
)
def test_each_model_gets_the_values_that_it_was_trained_on(data, keys, expected):
    paths = [SHARED / f"models/{name}.tflite" for name in expected]
    fed = feed(paths, SHARED / f"datasets/{data}.parquet", label="label", **keys)
    for path, inputs in zip(paths, fed.models):
        [scores] = Interpreter(path, "numpy", target="litert-reference").run(inputs).values()
        assert np.count_nonzero(scores.argmax(axis=-1).ravel() == fed.column("label")) == expected[path.stem]
    assert not fed.binding.warnings(fed.tally)
