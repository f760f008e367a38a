"""One fault at a time, struck while every worker is in the middle of a shard."""

import re
import time

import pytest

from tests.hosts.jobs import SHARD_ROWS, allow, hold, is_held
from tests.support.running import eventually

MINUTE = 60
each_way = pytest.mark.parametrize(("way", "verb"), [("submit", "compare"), ("join", "run")])
each_way_crossed = pytest.mark.parametrize(("way", "verb"), [("submit", "run"), ("join", "compare")])


def release(hosts):
    for host in hosts:
        allow(host)


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@each_way_crossed
def test_delay_and_loss_cost_no_retry(lab, jobs, way, verb):
    job = jobs.new(way, verb)
    with lab.degraded():
        replies = lab.client.run("ping", "-q", "-c", "1000", "-i", "0.01", "head")
        job.start().finish()
    assert jobs.check(job)["execution"]["retries"] == 0
    # There and back: 2% of 1,000, and twice the delay.
    assert 0 < 1000 - int(re.search(r"(\d+) received", replies)[1]) < 60, replies
    assert float(re.search(r"= ([\d.]+)/", replies)[1]) > 95, replies


class Absentee:
    """A worker that is cut off with a shard that it then finishes."""

    def __init__(self, lab):
        self._lab, self.host = lab, lab.workers[0]
        # By default its node gives up after a minute without the head, and so might never try.
        lab.join(self.host, RAY_gcs_rpc_server_reconnect_timeout_s=3600)

    def leave(self):
        self._lab.cut_off(self.host)
        self._back_at = time.monotonic() + MINUTE
        allow(self.host)

    def come_back_and_commit(self):
        """It reaches the store sooner than the head, which would tell it that it is dead."""
        time.sleep(max(0, self._back_at - time.monotonic()))
        assert self.host.processes(r"^ray::Actor\.run")
        self._lab.hide(self._lab.head, self.host)
        self._lab.reconnect(self.host)
        eventually(lambda: not self.host.processes(r"^ray::Actor\.run"))
        assert self.host.processes("^ray::Actor")
        self._lab.kill(self.host)


@each_way
def test_a_worker_comes_back_and_commits_a_shard_that_another_has_redone(lab, jobs, way, verb):
    job, absentee, others = jobs.new(way, verb), Absentee(lab), lab.workers[1:]
    command = hold(job, lab.workers)
    absentee.leave()
    start = int(command.until(lambda: re.search(r"trying rows (\d+) to \d+ again", command.err))[1])
    time.sleep(2)  # the shard's pause
    for host in others:
        allow(host, 4 * SHARD_ROWS)
    command.until(lambda: all(map(is_held, others)))
    part = f"results/part-{start // SHARD_ROWS:06}.parquet"
    assert b"worker1:" not in (job.folder() / part).read_bytes()
    absentee.come_back_and_commit()
    assert b"worker1:" in (job.folder() / part).read_bytes()
    release(others)
    command.finish()
    jobs.check(job)


def test_a_worker_that_comes_back_to_another_jobs_folder_changes_nothing(lab, jobs):
    job, absentee = jobs.new("submit"), Absentee(lab)
    command = hold(job, lab.workers)
    absentee.leave()
    release(lab.workers)
    command.finish()
    job.start("--overwrite", "--shard-rows", 60).finish()
    before = files_of(job.folder())
    absentee.come_back_and_commit()
    assert files_of(job.folder()) == before
    jobs.check(job)


@pytest.mark.parametrize(("way", "verb", "how"), [("submit", "compare", "cut off"), ("join", "run", "killed")])
def test_a_minute_without_s3_costs_only_time(lab, jobs, way, verb, how):
    job = jobs.new(way, verb, "s3", "--retries", 0)
    command = hold(job, lab.workers, 2 * SHARD_ROWS)
    (lab.kill if how == "killed" else lab.cut_off)(lab.s3)
    try:
        release(lab.workers)
        time.sleep(MINUTE)
        assert command.status is None, command.err
    finally:
        lab.start_s3() if how == "killed" else lab.reconnect(lab.s3)
    assert "s3://circleval does not answer; waiting" in command.finish().err
    assert "cannot reach" not in command.err
    jobs.check(job)


@each_way_crossed
def test_a_node_is_killed_and_another_joins(lab, jobs, way, verb):
    job, (lost, *others) = jobs.new(way, verb), lab.workers
    command = hold(job, lab.workers)
    lab.kill(lost)
    allow(lab.joiner, SHARD_ROWS * 2)
    lab.join(lab.joiner)
    command.until(lambda: is_held(lab.joiner) and "again: the actor crashed" in command.err)
    release([*others, lab.joiner])
    command.finish()
    assert jobs.check(job)["execution"]["retries"] == 1
    assert any(b"joiner:" in content for content in files_of(job.folder() / "results").values())


@each_way
def test_the_head_is_killed_and_the_job_is_started_again(lab, jobs, way, verb):
    job = jobs.new(way, verb)
    command = hold(job, lab.workers, 2 * SHARD_ROWS)
    lab.kill(lab.head)
    release(lab.workers)
    if way == "submit":
        assert "lost touch with circleval-" in command.finish(1).err
    lab.restore()
    job.start().finish()
    assert jobs.check(job)["execution"]["resumed_rows"] >= 3 * SHARD_ROWS
