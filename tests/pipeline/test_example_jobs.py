"""Every job file in jobs/. The one for a cluster is also submitted to one, in cluster/test_submission.py."""

import json

import pytest

from tests.support.running import ROOT, call

DIGITS = ROOT / "jobs/digits/digits_test.parquet"


@pytest.mark.parametrize("job", sorted((ROOT / "jobs").rglob("*.toml")), ids=lambda path: path.name)
def test_an_example_runs_and_meets_its_requirements(job, tmp_path, capsys):
    local = ["--data", DIGITS] if "s3://" in job.read_text() else []
    status, out, _ = call(capsys, "run", job, *local, "--out", tmp_path, "--workers", 0, "--json")
    summary = json.loads(out)
    assert (status, summary["status"], summary["rows"]["failed"]) == (0, "complete", 0)
