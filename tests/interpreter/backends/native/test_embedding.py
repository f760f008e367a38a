"""Constant tables that are read at indices from the data."""

import numpy as np
import pytest

from interpreter import Interpreter, RowError
from tests.support.builder import Builder
from tests.support.native import PORTABLE, assert_native_matches_numpy, guarded_memory, left_to_numpy
from tests.support.oracle import run
from tests.support.vector_widths import each_width

TABLES = {
    "floats": ("float32", {}, {"dtype": "float32"}),
    "codes": ("uint8", {"scale": 0.1, "zero_point": 200}, {"dtype": "uint8", "scale": 0.1, "zero_point": 200}),
    "decoded": ("int8", {"scale": np.linspace(0.1, 2, 11), "zero_point": np.zeros(11, int)}, {"dtype": "float32"}),
}


def embedding(rng, kind="floats", op="GATHER", index="int32", entry=(17,)):
    b, (dtype, quantization, result) = Builder(), TABLES[kind]
    table, ids = b.constant(rng.integers(0, 128, (11, *entry)), dtype, **quantization), b.input((5,), index)
    return b.finish(b.op(op, *((table, ids) if op == "GATHER" else (ids, table)), out=b.tensor((), **result)))


@each_width
@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize(
    ("op", "index", "entry"),
    [("GATHER", "int64", ()), ("GATHER", "int32", (3, 23)), ("EMBEDDING_LOOKUP", "int32", (17,))],
)
def test_every_entry(op, index, entry, kind, target, rng):
    ids = (np.arange(150).reshape(30, 5) % 11).astype(index)
    assert_native_matches_numpy(embedding(rng, kind, op, index, entry), [ids], target, tolerance=0)


@pytest.mark.parametrize("fence_at_end", [True, False])
@pytest.mark.parametrize(("index", "bad"), [("int32", 11), ("int32", -1), ("int64", 2**32), ("int64", -(2**63))])
def test_an_index_out_of_range_fails_its_row_as_on_numpy(index, bad, fence_at_end, rng):
    module, ids = embedding(rng, index=index), rng.integers(0, 11, (300, 5)).astype(index)
    ids[[2, 299], [4, 0]] = bad
    with pytest.raises(RowError) as expected:
        run(module, [ids])
    with guarded_memory(fence_at_end):
        interpreter = Interpreter(module, "native")
        with pytest.raises(RowError) as raised:
            run(interpreter, [ids])
        np.testing.assert_array_equal(run(interpreter, [ids[3:9]]), run(module, [ids[3:9]]))
    assert raised.value.rows == [2, 299] and raised.value.reasons == expected.value.reasons
    assert not left_to_numpy(interpreter)


def test_another_axis_stays_with_numpy(rng):
    b = Builder()
    module = b.finish(b.op("GATHER", b.constant(rng.random((4, 3), np.float32)), b.input((2,), "int32"), axis=1))
    assert_native_matches_numpy(module, [np.int32([[2, 0]])], PORTABLE, unclaimed=["GATHER"])
