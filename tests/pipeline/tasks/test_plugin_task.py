"""A task that circleval does not know, in one file of the user's."""

import json

import numpy as np
import pyarrow as pa
import pytest

from pipeline.job.plugins import Plugins
from pipeline.tasks.task import TASKS
from tests.support.builder import Builder
from tests.support.running import call

PLUGIN = """
import numpy as np

from pipeline.metrics.metric import Metric
from pipeline.metrics.totals import MetricSet
from pipeline.predictors.predictor import Predictor
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.task import Parts, Task, register


class Spans(Predictor):
    def decode(self, outputs):
        return {end: outputs.values[end].ravel() for end in ("start", "end")}

    def columns(self, prediction):
        return prediction


class Overlap(Scorer):
    def truth(self, records, baseline):
        return records[self.label]

    def score(self, predicted, truth):
        starts, ends = ([predicted.prediction[end], truth.field(end).to_numpy()] for end in ("start", "end"))
        shared = np.maximum(np.minimum(*ends) - np.maximum(*starts), 0)
        return Scores({"overlap": shared / (np.maximum(*ends) - np.minimum(*starts))})


OVERLAP = Metric("overlap", "overlap of spans", "rate", interval="student", column="overlap", headline=True)
register(Task("spans", lambda setup: Parts(Spans("start"), Overlap(setup.label)), MetricSet([OVERLAP])))
"""


def span_model(stretch):
    b = Builder()
    x = b.input((1, 1), name="x")
    ends = (
        b.op("ADD", x, np.float32([[by]]), out=b.tensor((1, 1), name=name))
        for name, by in (("start", 0), ("end", stretch))
    )
    return b.finish(*ends)


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "spans.py").write_text(PLUGIN)
    yield tmp_path / "spans.py"
    TASKS.pop("spans")
    Plugins().load()


def test_its_metric_reaches_the_summary_the_gates_the_verdict_and_the_report(bench, plugin, capsys):
    starts = np.arange(20, dtype=np.float32)
    labels = pa.array([{"start": at, "end": at + 4 + at % 2} for at in starts.tolist()])
    job = bench.job({"wide": span_model(4), "narrow": span_model(2)}, {"x": starts, "span": labels})
    flags = ["--data", job["data"], "--out", bench.out, "--workers", 0, "--label", "span", "--task", "spans"]
    flags += ["--plugin", plugin, "--require", "overlap_drop<=0.1", "--require", "wide.overlap>0.8"]
    status, printed, _ = call(capsys, "compare", *(model["path"] for model in job["models"]), *flags)
    summary = json.loads((bench.out / "summary.json").read_text())
    assert [model["metrics"]["overlap"] for model in summary["models"]] == pytest.approx([0.9, 0.45])
    assert (status, [check["met"] for check in summary["requirements"]]) == (3, [False, True])
    assert summary["comparisons"][0]["verdict"] == "worse"
    (bench.out / "report.html").unlink()
    known = TASKS.pop("spans")
    assert call(capsys, "report", bench.out)[0] == 0, "the folder is enough, without the plugin"
    TASKS["spans"] = known
    for text in (printed, (bench.out / "report.html").read_text()):
        assert "narrow is significantly worse than wide" in text
        assert "Overlap of spans goes from 90.00% to 45.00%: a drop of 45.00 points (95% interval" in text
