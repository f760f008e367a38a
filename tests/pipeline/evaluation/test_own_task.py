"""A task that circleval does not know, in one file of the user's."""

import json

import numpy as np
import pyarrow as pa
import pytest

from pipeline.evaluation.task import TASKS
from pipeline.job.plugins import Plugins
from tests.support.builder import Builder
from tests.support.running import ROOT, call

PAGE = (ROOT / "docs/architecture.md").read_text()
PLUGIN = PAGE[PAGE.index("# spans.py") :].partition("```")[0]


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
