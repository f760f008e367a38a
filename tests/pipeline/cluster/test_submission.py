"""`submit`, `status`, `logs`, `stop` and `list` on a real cluster."""

import json
import time
from types import SimpleNamespace

import pytest

from pipeline.storage.store import Store
from tests.support.cluster import use_token
from tests.support.running import ROOT, Command, call, eventually
from tests.support.s3 import BUCKET, SECRET

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture
def client(cluster, capsys, monkeypatch):
    # Ray's own client would let RAY_ADDRESS win over --address.
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:1")

    def client(*arguments, status=0, token=cluster.environment["RAY_AUTH_TOKEN"]):
        use_token(monkeypatch, token)
        ended, out, err = call(capsys, *arguments, "--address", cluster.dashboard)
        assert ended == status, err
        return SimpleNamespace(out=out, err=err)

    return client


def test_a_job_is_submitted_watched_stopped_and_resumed(client, cluster, example, places):
    (example.folder / "pipeline.py").write_text("raise SystemExit(0)")
    job = example.job_file(workers=1, **places)
    example.trap("hold", 65)
    job_id = client("submit", job).out.strip()
    # The cluster must do with the model that was shipped.
    hidden = (example.folder / "net.circle").rename(example.folder / "hidden")

    def is_half_done():
        time.sleep(0.5)
        state = json.loads(client("status", job_id, "--json").out)
        assert state["exit_status"] is None, (state, client("logs", job_id).out)
        return (state["progress"] or "").startswith("60 of 120 rows (50%)")

    eventually(is_half_done)
    assert [job_id, "running"] in [line.split()[:2] for line in client("list").out.splitlines()]
    assert client("stop", job_id).out == f"{job_id}: stopped\n"
    assert example.summary(places["out"])["status"] == "stopped"
    assert "60 of 120 rows are done and kept" in client("logs", job_id, "--follow").out

    example.release(65)
    hidden.rename(example.folder / "net.circle")
    log = client("submit", job, "--wait", "--workers", 0).err
    summary = example.assert_complete(places["out"])
    assert summary["execution"]["resumed_rows"] == 60
    assert "120 of 120 rows done" in log
    assert not any(secret in log + json.dumps(summary) for secret in (SECRET, cluster.environment["RAY_AUTH_TOKEN"]))


def test_wait_returns_the_exit_status_of_the_job(client, example):
    assert "error: " in client("submit", example.job_file(keep="absent"), "--wait", status=2).err


def test_a_wrong_token_and_an_unknown_job_are_refused(client):
    assert "did not accept our token" in client("list", status=2, token="wrong").err
    assert "has no job absent" in client("logs", "absent", status=2).err


def test_the_cluster_example_runs(client, s3):
    with s3.open_output_stream(f"{BUCKET}/digits/digits_test.parquet") as file:
        file.write((ROOT / "jobs/digits/digits_test.parquet").read_bytes())
    client("submit", ROOT / "jobs/cluster_s3.toml", "--wait")
    summary = json.loads(Store(f"s3://{BUCKET}/results/digits").read("summary.json"))
    assert (summary["status"], summary["rows"]["ok"]) == ("complete", 600)
    assert summary["models"][0]["metrics"]["top1"] > 0.95


def test_quantize_is_submitted_and_writes_to_the_bucket_what_it_writes_here(client, s3, tmp_path):
    job, data = ROOT / "jobs/digits_quantize.toml", f"{BUCKET}/quantize/digits.parquet"
    with s3.open_output_stream(data) as file:
        file.write((ROOT / "jobs/digits/digits_test.parquet").read_bytes())
    client("submit", job, "--data", f"s3://{data}", "-o", f"s3://{BUCKET}/quantize/small.circle", "--wait")
    Command("quantize", job, "-o", tmp_path / "small.circle", "--workers", 0, cwd=tmp_path).finish()
    assert Store(f"s3://{BUCKET}/quantize").read("small.circle") == (tmp_path / "small.circle").read_bytes()
