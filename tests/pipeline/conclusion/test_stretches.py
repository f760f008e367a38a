"""Concluding from stretches of the results, as workers do for a large job."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.conclusion import stored
from pipeline.execution.local_pool import LocalPool
from tests.support.detecting import as_ssd, blank, replay
from tests.support.evaluating import distinct, echo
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
    monkeypatch.setattr(stored, "STRETCH_VALUES", 24)
    monkeypatch.setattr(LocalPool, "map", elsewhere)
    assert pipeline.run(keys)["models"][0]["metrics"] == expected
    assert repr(pq.read_table(example.out / "groups.parquet").to_pylist()) == repr(groups.to_pylist())
    # The area under a ROC curve takes one task, and counts take five stretches.
    assert (len(asked), "roc_auc" in expected, "macro_f1" in expected) == (1 if classes == 2 else 5, classes == 2, True)


def detection_job(bench, rng):
    corners = rng.uniform(0, 0.5, (60, 5, 2))
    boxes, classes = np.concatenate([corners, corners + 0.4], axis=2), rng.integers(0, 7, (60, 5))
    truth = [{"bbox": (64 * row[:3]).tolist(), "category": kinds[:3].tolist()} for row, kinds in zip(boxes, classes)]
    models = {name: as_ssd(boxes + rng.normal(0, 0.03, boxes.shape), classes, rng.random((60, 5))) for name in "ab"}
    columns = {"image": [blank()] * 60, "y": truth, "half": np.arange(60) % 2}
    return replay(bench, models, columns, label="y", decoder="ssd", box_format="voc", group_by="half")


def multilabel_job(bench, rng):
    columns = {name: distinct(rng.random((60, 7), "f4")) for name in "ab"} | {"y": rng.integers(0, 2, (60, 7))}
    return bench.job({name: echo([7], op="LOGISTIC") for name in "ab"}, columns, label="y", task="multilabel")


@pytest.mark.parametrize("make_job", [detection_job, multilabel_job])
def test_shares_of_the_classes_give_the_same_figures_and_send_back_no_rows(bench, monkeypatch, make_job):
    answers = []

    def elsewhere(_, function, items):
        answers.append([sent(sent(function)(sent(item))) for item in items])
        return iter(answers[-1])

    job = make_job(bench, np.random.default_rng(0)) | {"shard_rows": 10}
    expected, classes = pipeline.run(job), bench.table("classes.parquet")
    monkeypatch.setattr(stored, "STRETCH_VALUES", 300)
    monkeypatch.setattr(LocalPool, "map", elsewhere)
    found = pipeline.run(job)
    assert found["comparisons"] == expected["comparisons"] and repr(bench.table("classes.parquet")) == repr(classes)
    assert len(answers[0]) >= 3
    assert not any(
        vars(share[None].models["a"]).get(rows) for share in answers[0] for rows in ("_detections", "_blocks")
    )
