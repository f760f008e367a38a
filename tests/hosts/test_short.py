"""What CI runs of these tests: a few jobs, with several faults each."""

import shutil

import pyarrow.parquet as pq

from tests.hosts.jobs import SHARD_ROWS, allow, hold, is_held
from tests.hosts.lab import HEAD
from tests.support.running import ROOT
from tests.support.s3 import BUCKET


def test_a_submitted_comparison_on_s3_outlasts_a_bad_network_an_outage_and_a_cut_off_worker(lab, jobs):
    job, lost = jobs.new("submit", "compare"), lab.workers[0]
    with lab.degraded():
        command = hold(job, lab.workers, 2 * SHARD_ROWS)
        for host in (lost, lab.s3):
            lab.cut_off(host)
        for host in lab.workers:
            allow(host)
        command.until(lambda: "does not answer; waiting" in command.err)
        lab.reconnect(lab.s3)
        command.finish()  # others take the lost shard over, as a straggler or once Ray gives its node up
    jobs.check(job)
    lab.kill(lost)


def test_a_run_on_the_drivers_own_disk_loses_a_node_and_gains_one(lab, jobs):
    job, (lost, *others) = jobs.new("join", "run", "disk"), lab.workers
    command = hold(job, lab.workers)
    lab.kill(lost)
    allow(lab.joiner, 0)
    lab.join(lab.joiner)
    command.until(lambda: is_held(lab.joiner))
    for host in (*others, lab.joiner):
        allow(host)
    assert "some nodes cannot reach the data or the output folder" in command.finish().err
    jobs.check(job)
    assert not any((host.disk / "out").exists() for host in (*lab.workers, lab.joiner))


def test_appended_pages_and_then_their_boxes_are_each_run_once_though_nodes_are_lost(lab, jobs):
    root, pages = f"s3://{BUCKET}/daily", pq.read_table(ROOT / "jobs/digits/pages.parquet")
    shutil.copy(ROOT / "jobs/digits/pages_int8.circle", lab.head.disk / "home")
    (lab.client.disk / "pages").mkdir()
    shared = ["--address", HEAD, "--shard-rows", 10]
    find = ["pages_int8.circle", "--data", f"{root}/pages", "--decoder", "yolov8", "--min-score", 0.5, "--append"]
    find += ["--preprocess", "gate:gate"]
    read = ["digits_int8.circle", "--data", f"{root}/found", "--per-detection", "--preprocess", "gate:gate_and_shrink"]

    def add_pages(name):
        pq.write_table(pages, lab.client.disk / "pages" / name)
        lab.copy("/tmp/pages", f"{root}/pages")
        (lab.client.disk / "pages" / name).unlink()

    def run(keys, out, lost=None):
        for host in lab.workers if lost else ():
            allow(host, 5)
        command = lab.head.start("nice", "circleval", "run", *keys, *shared, "--out", f"{root}/{out}")
        if lost:
            command.until(lambda: is_held(lost))
            lab.kill(lost)
            for host in lab.workers:
                allow(host)
        command.finish()
        shutil.rmtree(lab.client.disk / out, ignore_errors=True)
        lab.copy(f"{root}/{out}", f"/tmp/{out}")
        return pq.read_table(lab.client.disk / out / "results")

    add_pages("tuesday.parquet")
    before = run(find, "found")["detections"].to_pylist()
    add_pages("monday.parquet")
    found = run(find, "found", lab.workers[0])
    assert (found["row"].to_pylist(), found["detections"].to_pylist()) == (list(range(2 * len(pages))), 2 * before)
    boxes = run(read, "read", lab.workers[1])
    assert boxes["row"].to_pylist() == list(range(2 * sum(map(len, before))))
    assert boxes["source_row"].to_pylist() == [row for row, its in enumerate(2 * before) for _ in its]
