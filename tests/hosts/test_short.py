"""What CI runs of these tests: two jobs, each with several faults at once."""

from tests.hosts.jobs import SHARD_ROWS, allow, hold, is_held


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
