import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from interpreter import RowError, TensorSpec
from pipeline.data.arrow.columns import arrays_of, tensor_blocks
from pipeline.data.arrow.tensor_columns import tensor_column
from tests.support.feeding import feed, tensor


def spec(signature, dtype, ragged=False):
    return TensorSpec("y", tuple(abs(size) for size in signature), signature, np.dtype(dtype), None, ragged)


def lists_of(items):
    return st.none() | st.lists(items, max_size=2)


def is_tensor(row):
    return row is not None and all(line is not None and None not in line and len(line) == len(row[0]) for line in row)


@given(st.lists(lists_of(lists_of(st.sampled_from([None, 1, 2, 3, 4, 5]))), min_size=2, max_size=12))
def test_each_row_of_nested_lists_is_read_or_turned_down_by_itself(rows):
    batch, faults = pa.record_batch({"v": pa.array(rows, pa.list_(pa.list_(pa.int8())))}).slice(1), {}
    read = {row: value.tolist() for block in tensor_blocks(batch, "v", faults) for row, value in zip(*block)}
    assert read == {index: row for index, row in enumerate(rows[1:]) if is_tensor(row)}
    assert faults.keys() == set(range(len(rows) - 1)) - read.keys()


@pytest.mark.parametrize("kind", [pa.list_(pa.int8()), pa.list_(pa.int8(), 2)])
def test_lists_are_read_without_a_copy(kind):
    column = pa.array([[1, 2], [3, 4], [5, 6]], kind)
    values = arrays_of(pa.record_batch({"v": column}).slice(1), "v")
    assert values.tolist() == [[3, 4], [5, 6]]
    assert np.shares_memory(values, column.values.to_numpy())


@pytest.mark.parametrize("value", [1, 0.5, True, "a", [1, 2]])
def test_a_null_is_named(value):
    with pytest.raises(RowError, match="row 1: column 'v' is null"):
        arrays_of(pa.record_batch({"v": [value, None]}), "v")


def test_a_null_and_a_short_row_cost_those_two_rows(model, tmp_path):
    rows = [[row, 0, 0] for row in range(100)]
    rows[0], rows[57] = None, [1, 2]
    pq.write_table(pa.table({"v": rows}), tmp_path / "d.parquet")
    job = {"model": model(x=tensor((1, 3))), "data": tmp_path / "d.parquet", "out": tmp_path / "out", "workers": 0}
    with pytest.raises(pipeline.JobFailed, match=r"d\.parquet, row 0"):
        pipeline.run(job)
    assert pipeline.run(job | {"max_errors": 2})["rows"] == {"total": 100, "ok": 98, "failed": 2}
    results = pq.read_table(tmp_path / "out/results").to_pylist()
    assert len(results) == 98
    assert all(result["output"] == [result["row"], 0, 0] for result in results)
    assert pq.read_table(tmp_path / "out/errors").to_pylist() == [
        {"row": 0, "source": "d.parquet, row 0", "reason": "column 'v' is null"},
        {"row": 57, "source": "d.parquet, row 57", "reason": "column 'v' has 2 values, but the input takes [1, 3]"},
    ]


@pytest.mark.parametrize(
    ("signature", "rows", "shapes", "is_ragged"),
    [
        ((1, -1, 2), [[[1, 2]], [[1, 2], [3, 4]]], [(1, 2), (2, 2)], False),
        ((1, -1, 2), [[1, 2], [1, 2, 3, 4], [1, 2, 3]], [(1, 2), (2, 2)], False),
        ((1, -1, 2), [[[1, 2]], []], [(1, 2), (0, 2)], False),
        ((-1, -1), [[1, 2, 3], [1, 2]], [(3,), (2,)], False),
        ((-1, 2), [[1, 2], [1, 2, 3, 4]], [(2,)], False),
        ((-1, 2), [[[1, 2]] * 3, [[1, 2]] * 2], [(3, 2), (2, 2)], True),
        ((-1,), [[1, 2, 3], [1, 2]], [(3,), (2,)], True),
    ],
)
def test_free_dimensions_follow_the_rows(model, signature, rows, shapes, is_ragged):
    fed = feed(model(x=tensor(signature)), pa.table({"v": rows}))
    assert [row.shape for row in fed.models[0]["x"]] == shapes
    assert fed.binding.result_spec("m0", spec(signature, "f4")).ragged == is_ragged


RESULTS = {
    "scalar": (spec((1,), "i8"), np.array([[1], [2]]), [1, 2]),
    "rank 0": (spec((), "?"), np.array([True, False]), [True, False]),
    "batch": (spec((-1, 2), "f2"), np.array([[[1, 0.5]], [[2, 3]]], "f2"), [[1, 0.5], [2, 3]]),
    "matrix": (spec((2, 1), "u1"), np.arange(4, dtype="u1").reshape(2, 2, 1), [[[0], [1]], [[2], [3]]]),
    "free": (spec((1, -1, 1), "f4"), [np.ones((1, 2, 1), "f4"), np.ones((1, 1, 1), "f4")], [[[1], [1]], [[1]]]),
    "ragged": (spec((-1, 2), "i4", ragged=True), [np.ones((0, 2), "i4"), np.ones((1, 2), "i4")], [[], [[1, 1]]]),
    "empty": (spec((1, 2, 0), "f4"), np.ones((2, 1, 2, 0), "f4"), [[[], []]] * 2),
    "text": (spec((1, 1), "O"), np.array([[[b"\xff"]], [[b""]]], "O"), [[b"\xff"], [b""]]),
    "complex": (spec((1, 1), "c8"), np.array([[[1 + 2j]], [[3j]]], "c8"), [[[1, 2]], [[0, 3]]]),
}


def plain(value):
    return [plain(item) for item in value] if isinstance(value, list | tuple | np.ndarray) else value


@pytest.mark.parametrize("kind", RESULTS)
def test_results_open_in_pyarrow_pandas_and_duckdb(kind, tmp_path):
    described, rows, expected = RESULTS[kind]
    column, path = tensor_column(described, rows), str(tmp_path / "r.parquet")
    assert tensor_column(described, rows[:1]).type == tensor_column(described, list(rows)).type == column.type
    pq.write_table(pa.table({"y": column}), path)
    assert pq.read_table(path)["y"].to_pylist() == expected
    assert plain(pd.read_parquet(path)["y"].tolist()) == expected
    assert plain([row[0] for row in duckdb.read_parquet(path).fetchall()]) == expected


def test_a_result_of_another_shape_costs_its_row():
    with pytest.raises(RowError, match=r"row 1: 'y' came out as \[2, 2\]"):
        tensor_column(spec((-1, 2), "f4"), [np.ones((1, 2)), np.ones((2, 2))])


def test_permuted_tensors_of_variable_shape_are_refused(model, tmp_path):
    kind = pa.struct({"data": pa.list_(pa.float32()), "shape": pa.list_(pa.int32(), 2)})
    details = {
        "ARROW:extension:name": "arrow.variable_shape_tensor",
        "ARROW:extension:metadata": '{"permutation":[1,0]}',
    }
    schema = pa.schema([pa.field("v", kind, metadata=details)])
    pq.write_table(pa.table({"v": [{"data": [1, 2, 3, 4], "shape": [2, 2]}]}, schema), tmp_path / "d.parquet")
    with pytest.raises(pipeline.JobRefused, match="permuted tensors"):
        feed(model(x=tensor((1, 2, 2))), tmp_path / "d.parquet")


def test_a_result_of_unknown_rank_carries_its_shape():
    column = tensor_column(spec((), "i4", ragged=True), [np.int32([[1, 2]]), np.int32([3])])
    assert column.to_pylist() == [{"data": [1, 2], "shape": [1, 2]}, {"data": [3], "shape": [1]}]
    assert [row.tolist() for row in arrays_of(pa.record_batch({"y": column}), "y")] == [[[1, 2]], [3]]
