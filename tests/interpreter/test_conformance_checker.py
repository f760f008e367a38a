"""The judge of the conformance cases can say no."""

import numpy as np
import pytest

from interpreter import save
from tests.support.conformance import assert_conforms
from tests.support.ir_text import parse

ROWS = np.arange(6).reshape(3, 2)
OFF = np.array([[0, 0], [0, 1], [0, 0]])


def check(folder, dtype, **stored):
    save(parse(f"x: {dtype}[2]; y = NEG(x); return y"), folder / "case.circle")
    np.savez(folder / "case.npz", in0=ROWS.astype(dtype), **stored)
    assert_conforms(folder / "case.circle", backend="numpy")


def test_right_cases_pass(tmp_path):
    check(tmp_path, "int32", **{f"out0_{at}": np.int32(-row) for at, row in enumerate(ROWS)})
    check(tmp_path, "int32", out0=np.int32(OFF - ROWS), steps=1)
    check(tmp_path, "float32", out0=np.float32(1e-5 * OFF - ROWS))


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [
        ("int32", {"out0": np.int32(OFF - ROWS)}),
        ("int32", {"out0": np.int32(2 * OFF - ROWS), "steps": 1}),
        ("int32", {"out0": np.int64(-ROWS)}),
        ("int32", {"out0": np.int32(-ROWS)[:, None]}),
        ("int32", {"out0": np.int32(-ROWS), "out1": np.int32(-ROWS)}),
        ("int32", {}),
        ("float32", {"out0": np.float32(1e-3 * OFF - ROWS)}),
        ("float32", {"out0": np.float32(np.where(OFF, np.nan, -ROWS))}),
    ],
)
def test_wrong_cases_fail(tmp_path, dtype, stored):
    with pytest.raises((AssertionError, ValueError)):
        check(tmp_path, dtype, **stored)
