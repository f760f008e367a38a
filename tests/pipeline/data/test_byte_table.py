"""Bytes take a table, and wider integers the arithmetic itself, so each is the other's check."""

import numpy as np
import pyarrow as pa
import pytest

from pipeline.data.transforms.byte_table import ByteTable
from tests.support.feeding import feed, lists, tensor

SHAPE = (1, 37, 41, 3)
INPUTS = {
    "float": tensor(SHAPE),
    "int8": tensor(SHAPE, "int8", scale=0.0187, zero_point=-14),
    "clipping": tensor(SHAPE, "uint8", scale=0.011, zero_point=100),
    "channels first": tensor((1, 3, 37, 41), "int16", scale=1e-4),
}
STEPS = [{"std": [127.5]}, {"mean": [123.7, 116.3, 103.5], "std": [58.4, 57.1, 57.4], "channel_order": "bgr"}]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("kind", INPUTS)
def test_a_table_gives_the_values_and_counts_of_the_arithmetic(model, kind, steps, dtype, rng, monkeypatch):
    looked_up, look_up = [], ByteTable.__call__
    monkeypatch.setattr(ByteTable, "__call__", lambda table, x: (looked_up.append(x.dtype), look_up(table, x))[1])
    rows, path = rng.integers(0, 256, (11, *SHAPE)).astype(dtype), model(x=INPUTS[kind])
    narrow, wide = (
        feed(path, pa.table({"x": lists(rows.astype(stored))}), input_values="real", layout="hwc", **steps)
        for stored in (dtype, "int32")
    )
    assert set(looked_up) == {np.dtype(dtype)}
    np.testing.assert_array_equal(narrow.x, wide.x, strict=True)
    assert narrow.tally.stored() == wide.tally.stored()


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -128), ("uint8", 0)])
def test_a_table_that_only_shifts_the_pixels(model, dtype, zero_point):
    rows = np.arange(256, dtype=np.uint8).reshape(2, 128)
    path = model(x=tensor((1, 128), dtype, scale=1 / 255, zero_point=zero_point))
    fed = feed(path, pa.table({"x": lists(rows)}), input_values="real", std=[255])
    np.testing.assert_array_equal(fed.x, (rows.astype(int) + zero_point).astype(dtype), strict=True)


def test_only_the_rows_with_a_byte_that_does_not_fit_are_bad(model):
    rows = np.uint8([[2, 4], [6, 7], [254, 0]])
    fed = feed(model(x=tensor((1, 2), "int32")), pa.table({"x": lists(rows)}), std=[2])
    assert fed.x.tolist() == [[1, 2], [127, 0]]
    assert list(fed.errors) == [1] and "3.5" in fed.errors[1]
