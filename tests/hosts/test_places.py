"""Undisturbed jobs: each way of starting one, and each place for its files."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from prometheus_client.parser import text_string_to_metric_families as parse

from interpreter import save
from tests.hosts.jobs import ROWS, SHARD_ROWS, allow, hold
from tests.hosts.lab import DASHBOARD, HEAD
from tests.support.builder import Builder


@pytest.mark.parametrize("place", ["s3", "disk"])
@pytest.mark.parametrize("verb", ["run", "compare"])
@pytest.mark.parametrize("way", ["submit", "join"])
def test_a_job_gives_what_one_process_gives(lab, jobs, way, verb, place):
    job = jobs.new(way, verb, place)
    command = hold(job, lab.workers)
    for host in lab.workers:
        allow(host)
    assert ("some nodes cannot reach the data or the output folder" in command.finish().err) == (place == "disk")
    assert jobs.check(job)["execution"] == {"workers": 3, "retries": 0, "resumed_rows": 0}
    assert not any((host.disk / "out").exists() for host in (*lab.workers, lab.client))


def submit_wide_model(lab, name, outputs):
    """Of 256 bytes for each output, which no compression shrinks. Checks its results."""
    rng, b = np.random.default_rng(0), Builder()
    weights, x = rng.standard_normal((outputs, 64), np.float32), rng.standard_normal((4, 64), np.float32)
    wide = b.op("FULLY_CONNECTED", b.input((1, 64), name="x"), weights, None, out=b.tensor((1, outputs)))
    save(b.finish(wide), lab.client.disk / f"home/{name}.circle")
    np.save(lab.head.disk / "x.npy", x)
    keys = [f"{name}.circle", "--data", "/tmp/x.npy", "--out", f"/tmp/{name}", "--workers", 1, "--backend", "numpy"]
    lab.client.run("circleval", "submit", *keys, "--address", DASHBOARD, "--wait")
    results = pq.read_table(lab.head.disk / name / "results")["output"].combine_chunks()
    np.testing.assert_allclose(np.asarray(results.flatten()).reshape(4, -1), x @ weights.T, atol=1e-4)


def test_a_model_of_128_mb_travels_and_its_pieces_stay_on_the_head(lab):
    submit_wide_model(lab, "large", 500_000)
    assert not [path for host in lab.workers for path in host.disk.glob("ray/**/circleval_piece_*")]


def test_a_model_travels_over_a_slow_link(lab):
    with lab.degraded():
        submit_wide_model(lab, "small", 32_000)


def test_a_machine_outside_the_cluster_is_told_to_submit(lab, jobs):
    command = lab.client.start("circleval", "run", *jobs.new("join").keys, "--address", HEAD).finish(2)
    assert "from outside a cluster use `circleval submit`" in command.err


def test_status_and_prometheus_follow_a_job(lab, jobs):
    job = jobs.new("submit", "compare")
    command = hold(job, lab.workers, 8 * SHARD_ROWS)
    status = ["circleval", "status", command.out.strip(), "--address", DASHBOARD]
    done = len(list((job.folder() / "results").iterdir())) * SHARD_ROWS

    def caught_up():
        state = json.loads(lab.client.run(*status, "--json"))
        return state.get("rows", {}).get("done") == done and state

    state, results = command.until(caught_up), pq.read_table(job.folder() / "results")
    assert state["rows"] == {"total": ROWS, "done": done, "failed": done - len(results)}
    assert state["seconds_left"] == pytest.approx((ROWS - done) / state["rows_per_second"], abs=1)
    so_far = {(each["model"], each["metric"]): each for each in state["so_far"]}
    top1 = so_far["digits_f32", "top1"]
    assert top1["low"] < top1["value"] == np.mean(np.equal(results["prediction"], results["label"])) < top1["high"]
    assert ("digits_int8", "top1_drop") in so_far
    print(text := lab.client.run(*status))
    assert f"so far: digits_f32: {top1['text']}" in text

    def scraped():
        samples = (each for family in parse(lab.fetch("http://head:8080/metrics")) for each in family.samples)
        own = {(each.name, each.labels.get("stage")): each.value for each in samples if job.out in each.labels.values()}
        return own.get(("ray_circleval_rows", None)) == done and own

    gauges = command.until(scraped, 120)
    expected = {"planned_rows": ROWS, "errors": done - len(results), "retries": 0, "workers": 3}
    assert {name: gauges[f"ray_circleval_{name}", None] for name in expected} == expected
    assert all(gauges["ray_circleval_stage_seconds", stage] > 0 for stage in ("read", "write"))
    for host in lab.workers:
        allow(host)
    assert "circleval-state" not in command.finish().err
