"""Concluding from stretches of the results, as workers do for a large job."""

import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.conclusion import stored
from pipeline.execution.local_pool import LocalPool
from tests.support.running import ROWS, WEIGHTS


def sent(value):
    """As through Ray, whose arrays are read-only."""
    buffers = []
    return pickle.loads(pickle.dumps(value, 5, buffer_callback=buffers.append), buffers=map(bytes, buffers))


@pytest.mark.parametrize("classes", [2, 6])
def test_the_figures_are_those_of_one_pass(example, monkeypatch, classes):
    asked = []

    def elsewhere(_, function, items):
        asked.extend(items)
        return (sent(sent(function)(sent(item))) for item in items)

    example.write_model(WEIGHTS[:classes])
    table = example.table().set_column(2, "label", pa.array(example.labels % classes))
    pq.write_table(table.append_column("half", [[row > 70 for row in range(ROWS)]]), example.folder / "data.parquet")
    monkeypatch.setattr(stored, "Draws", lambda _, draws=stored.Draws: draws(1 << 20))  # as for so many rows
    keys = example.keys(group_by="half", overwrite=True)
    expected, groups = pipeline.run(keys)["models"][0]["metrics"], pq.read_table(example.out / "groups.parquet")
    monkeypatch.setattr(stored, "STRETCH_ROWS", 24)
    monkeypatch.setattr(LocalPool, "map", elsewhere)
    assert pipeline.run(keys)["models"][0]["metrics"] == expected
    assert repr(pq.read_table(example.out / "groups.parquet").to_pylist()) == repr(groups.to_pylist())
    assert (len(asked), "roc_auc" in expected, "macro_f1" in expected) == (5, classes == 2, True)
