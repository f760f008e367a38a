"""Judges a model by the `.npz` beside it: `inN` and `outN` with a row axis, or `outN_ROW` for ragged rows."""

import re

import numpy as np

from interpreter import Interpreter
from tests.support.oracle import assert_same_outputs, run

_DYNAMIC_RANGE = re.compile("hybrid|dynrange|drq")


def assert_conforms(model, **options):
    """All rows in one batch, and the last alone. Integers are exact unless the case allows some `steps`."""
    with np.load(model.with_suffix(".npz")) as archive:
        case = dict(archive)
    inputs = [case[f"in{at}"] for at in range(sum(name.startswith("in") for name in case))]
    count, outputs = len(inputs[0]), len({name.partition("_")[0] for name in case if name.startswith("out")})
    assert count and outputs, "the case is empty"
    expected = [
        case[name] if name in case else [case[f"{name}_{row}"] for row in range(count)]
        for name in (f"out{at}" for at in range(outputs))
    ]
    # A last bit of a float can move the code of an activation that is quantized on the fly.
    tolerance = 2e-2 if _DYNAMIC_RANGE.search(model.stem) else 1e-4
    interpreter = Interpreter(model, target="litert-reference", **options)
    for rows in slice(None), slice(-1, None):
        results = run(interpreter, [column[rows] for column in inputs])
        for got, want in zip(results, expected, strict=True):
            _assert_close(got, want[rows], tolerance, int(case.get("steps", 0)))


def _assert_close(got, want, tolerance, steps):
    dtype = np.asarray(want[0]).dtype
    if dtype.kind in "iu" and steps:
        for a, b in zip(got, want, strict=True):
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            np.testing.assert_allclose(a.astype(float), b, rtol=0, atol=steps)
    else:
        assert_same_outputs([got], [want], max(tolerance, 2 * np.finfo(dtype).eps) if dtype.kind == "f" else tolerance)
