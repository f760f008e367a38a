"""Undisturbed jobs: each way of starting one, and each place for its files."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from interpreter import save
from tests.hosts.jobs import allow, hold
from tests.hosts.lab import DASHBOARD, HEAD
from tests.support.builder import Builder
from tests.support.s3 import BUCKET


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


@pytest.mark.parametrize("data", [f"s3://{BUCKET}/data", "/tmp/data"])
def test_quantizing_on_the_cluster_writes_what_one_process_writes(lab, jobs, data):
    keys = ["quantize", "digits_f32.circle", "--scheme", "w8a8", "--data", data, "--label", "label", "--max-errors", 2]
    for host, where in ((lab.head, ["--address", HEAD]), (lab.client, ["--workers", 0])):
        host.run("nice", "circleval", *keys, "-o", "/tmp/int8.tflite", "--shard-rows", 100, *where)
    ours, alone = (pq.read_table(host.disk / "int8.tflite.proof/results") for host in (lab.head, lab.client))
    assert ours.num_rows > 1800 and ours["prediction_int8"].equals(alone["prediction_int8"])
    assert (lab.head.disk / "int8.tflite").read_bytes() == (lab.client.disk / "int8.tflite").read_bytes()
