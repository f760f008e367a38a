"""What an operator sees of a job under way."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from prometheus_client.parser import text_string_to_metric_families as parse

from tests.hosts.jobs import ROWS, SHARD_ROWS, allow, hold
from tests.hosts.lab import DASHBOARD


def test_status_and_prometheus_follow_a_job(no_cluster, jobs):
    lab, job = no_cluster, jobs.new("submit", "compare")
    lab.start_head(RAY_enable_metrics_collection=1)
    lab.join(lab.workers[0])
    command = hold(job, lab.workers[:1], 12 * SHARD_ROWS)
    status = ["circleval", "status", command.out.strip(), "--address", DASHBOARD]
    done = len(list((job.folder() / "results").iterdir())) * SHARD_ROWS

    def caught_up():
        state = json.loads(lab.client.run(*status, "--json"))
        return state.get("rows", {}).get("done") == done and state

    state, results = command.until(caught_up), pq.read_table(job.folder() / "results")
    assert state["rows"] == {"total": ROWS, "done": done, "failed": done - len(results)}
    assert state["seconds_left"] == pytest.approx((ROWS - done) / state["rows_per_second"], abs=1)
    so_far = {(figure["model"], figure["metric"]): figure for figure in state["so_far"]}
    top1 = so_far["digits_f32", "top1"]
    assert top1["low"] < top1["value"] == np.mean(np.equal(results["prediction"], results["label"])) < top1["high"]
    assert ("digits_int8", "top1_drop") in so_far
    print(text := lab.client.run(*status))
    assert f"so far: digits_f32: {top1['text']}" in text

    def scraped():
        samples = (sample for family in parse(lab.fetch("http://head:8080/metrics")) for sample in family.samples)
        of_job = {
            (sample.name, sample.labels.get("stage")): sample.value
            for sample in samples
            if job.out in sample.labels.values()
        }
        return of_job.get(("ray_circleval_rows", None)) == done and of_job

    gauges = command.until(scraped, 120)
    expected = {"planned_rows": ROWS, "errors": done - len(results), "retries": 0, "workers": 1}
    assert {name: gauges[f"ray_circleval_{name}", None] for name in expected} == expected
    assert all(gauges["ray_circleval_stage_seconds", stage] > 0 for stage in ("read", "write"))
    allow(lab.workers[0])
    assert "circleval-state" not in command.finish().err
