"""Rounds of five jobs at once, under faults that a seed chooses. The machine's load decides where they strike."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import nullcontext, suppress

from tests.hosts.jobs import ROWS, allow, arrived
from tests.support.running import eventually

JOBS_AT_ONCE, SECONDS_A_ROW = 5, 0.004
_DRIVER = r"^\S*python\S* (\S*/circleval (run|compare)|start\.py) "


def kill_one(rng, pids):
    with suppress(ProcessLookupError, IndexError):
        os.kill(rng.choice(pids), signal.SIGKILL)
        return True
    return False


def actor_killed(lab, rng):
    return kill_one(rng, [pid for host in lab.workers for pid in host.processes(r"^ray::Actor\.")])


def driver_killed(lab, rng):
    return kill_one(rng, lab.head.processes(_DRIVER))


def node_killed(lab, rng):
    lab.join(rng.choice(lab.workers))
    return True


def node_joins(lab, rng):
    lab.join(lab.joiner)
    return True


def away(lab, host, seconds):
    lab.cut_off(host)
    time.sleep(seconds)
    lab.reconnect(host)
    return True


def worker_cut_off(lab, rng):
    return away(lab, rng.choice(lab.workers), rng.uniform(1, 25))


def s3_cut_off(lab, rng):
    return away(lab, lab.s3, rng.uniform(1, 20))


def s3_killed(lab, rng):
    lab.kill(lab.s3)
    lab.start_s3()
    return True


def head_killed(lab, rng):
    lab.kill(lab.head)
    lab.restore()
    return True


FAULTS = {
    **dict.fromkeys([actor_killed, node_killed, worker_cut_off, s3_cut_off], 3),
    **dict.fromkeys([driver_killed, node_joins], 2),
    **dict.fromkeys([s3_killed, head_killed], 1),
}
"""With their weights."""


def play_round(lab, jobs, rng, seen):
    def progress():
        return sum(map(arrived, (*lab.workers, lab.joiner)))

    def have_ended():
        time.sleep(2)
        lab.revive_workers()
        return all(command.status is not None for command in commands)

    chosen = [
        jobs.new(rng.choice(["submit", "join"]), rng.choice(["run", "compare"]), place, "--workers", 1 + (at == 0))
        for at, place in enumerate(rng.choices(["s3", "disk"], [3, 1], k=JOBS_AT_ONCE))
    ]
    faults = rng.choices(list(FAULTS), list(FAULTS.values()), k=rng.randint(2, 3))
    moments = sorted(progress() + rng.uniform(0, 0.5) * ROWS * JOBS_AT_ONCE for _ in faults)
    is_degraded, struck, hit = rng.random() < 0.2, [], set()
    print(chosen, [fault.__name__ for fault in faults], "on a bad network" * is_degraded, flush=True)
    with lab.degraded() if is_degraded else nullcontext():
        commands = [job.start() for job in chosen]
        for fault, moment in zip(faults, moments):
            eventually(lambda moment=moment: progress() >= moment or have_ended(), 900)
            running = {job for job, command in zip(chosen, commands) if command.status is None}
            if fault(lab, random.Random(rng.random())) and running:
                struck.append(fault)
                hit |= running
        eventually(have_ended, 900)
    lab.wait_for_s3()
    failed = [(job, command) for job, command in zip(chosen, commands) if command.status]
    # Only the loss of its driver may end a job, or a store that is away before the job has ever reached it.
    lost = [command.err for _, command in failed if "does not answer: " not in command.err]
    assert head_killed in struck or len(lost) <= struck.count(driver_killed), lost
    for command in [job.start() for job, _ in failed]:
        command.finish()
    for job in chosen:
        seen["shards tried again"] += jobs.check(job)["execution"]["retries"]
    seen.update([fault.__name__ for fault in struck] + ["rounds on a bad network"] * is_degraded)
    seen.update({"jobs": len(chosen), "jobs under a fault": len(hit), "jobs started again": len(failed)})


def test_every_folder_is_an_undisturbed_runs(no_cluster, jobs, request, monkeypatch, capsys):
    lab, seed, seen = no_cluster, request.config.getoption("--fault-seed"), Counter()
    monkeypatch.setattr(lab, "cpus", 2)
    for host in (*lab.workers, lab.joiner):
        allow(host, seconds_each=SECONDS_A_ROW)
    with capsys.disabled():
        while seen["jobs under a fault"] < request.config.getoption("--fault-jobs"):
            lab.restore()
            play_round(lab, jobs, random.Random(f"{seed} {seen['jobs']}"), seen)
            print(f"seed {seed} so far: {dict(seen)}", flush=True)
