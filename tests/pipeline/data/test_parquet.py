import datetime
import json
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import JobRefused
from pipeline.data.sources import parquet
from pipeline.driver import advice
from tests.support.feeding import feed, tensor

NAMED = {"names": ["cat", "dog"], "_type": "ClassLabel"}
BOXES = {"dtype": "float32", "_type": "Value"}


def write(path, label, feature):
    told = feature and {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    pq.write_table(pa.table({"x": [1.0], "label": [label]}, metadata=told), path)


@pytest.mark.parametrize(
    ("label", "feature"),
    [
        (1, NAMED),
        ([1], {"feature": NAMED, "_type": "Sequence"}),
        ({"category": [1]}, {"feature": {"bbox": BOXES, "category": NAMED}, "_type": "Sequence"}),
        ({"category": [1]}, {"pose": NAMED | {"names": ["left"]}, "category": {"feature": NAMED, "_type": "List"}}),
        ([{"label": 1}], [{"bbox": BOXES, "label": NAMED}]),
    ],
)
def test_hugging_faces_names_are_found_and_need_not_be_in_every_part(model, tmp_path, label, feature):
    for name, metadata in (("a", None), ("b", feature), ("c", None)):
        write(tmp_path / f"{name}.parquet", label, metadata)
    fed = feed(model(x=tensor((1,))), tmp_path)
    assert (fed.dataset.categories("label"), fed.column("label")) == ({0: "cat", 1: "dog"}, [label] * 3)


def test_parts_that_name_their_classes_differently_are_refused(model, tmp_path):
    write(tmp_path / "a.parquet", 1, NAMED)
    write(tmp_path / "b.parquet", 1, NAMED | {"names": ["dog", "cat"]})
    with pytest.raises(JobRefused, match=r"b\.parquet .* other names for its classes"):
        feed(model(x=tensor((1,))), tmp_path)


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_timestamps_keep_their_year(model, tmp_path, store_schema):
    times = [datetime.datetime(9999, 12, 31, 23, 59, 59, 999_999), datetime.datetime(1, 1, 1)]
    table, data = pa.table({"x": [1.0, 2.0], "at": times}), tmp_path / "d.parquet"
    pq.write_table(table, data, use_deprecated_int96_timestamps=True, store_schema=store_schema)
    pipeline.run({"model": model(x=tensor((1,))), "data": data, "keep": "at", "out": tmp_path / "out", "workers": 0})
    assert pq.read_table(tmp_path / "out/results")["at"].to_pylist() == times


def test_a_page_that_takes_much_memory_gets_a_warning(model, tmp_path, monkeypatch, rng):
    monkeypatch.setattr(parquet, "_LARGE_PAGE_BYTES", 50_000)
    table, path = pa.table({"x": [1.0] * 9, "blob": [rng.bytes(10_000) for _ in range(9)]}), model(x=tensor((1,)))
    pq.write_table(table, tmp_path / "d.parquet")
    assert "d.parquet stores 'blob' in a page of" in feed(path, tmp_path).dataset.warnings[0]
    pq.write_table(table, tmp_path / "d.parquet", row_group_size=4)
    assert not feed(path, tmp_path).dataset.warnings


def test_the_conversion_that_a_slow_job_suggests_keeps_its_rows(model, tmp_path, monkeypatch):
    monkeypatch.setattr(advice, "_NOTICEABLE_SECONDS", 0)
    monkeypatch.setattr(advice, "_NOTICEABLE_SHARE", 0)
    rows = np.arange(6000.0).reshape(-1, 2)
    (tmp_path / "DATA").mkdir()
    for at, part in enumerate(np.split(rows, 12)):
        pq.write_table(pa.table({"x": list(part)}), tmp_path / f"DATA/{at:02}.parquet")
    job = {"model": model(x=tensor((1, 2))), "task": "raw", "out": tmp_path / "out", "workers": 0, "overwrite": True}
    [note] = pipeline.run(job | {"data": tmp_path / "DATA"})["notes"]
    subprocess.run([sys.executable, "-c", re.search('python -c "(.*)"', note)[1]], cwd=tmp_path, check=True)
    assert pipeline.run(job | {"data": tmp_path / "data.arrow"})["notes"] == []
    assert pq.read_table(tmp_path / "out/results")["output"].to_pylist() == rows.tolist()
