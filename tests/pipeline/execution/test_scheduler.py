import math

import pytest

from pipeline import JobFailed, JobRefused
from pipeline.execution.pool import Done, Failure, Fault, Ready
from tests.support.simulation import SimulatedPool, after

DONE = Done({})
LOST = Failure(Fault.LOST, "the actor died")


def run(pool, shards, each_step=lambda: None, **policy):
    scheduler, committed = pool.scheduler(shards, **policy), []
    while not scheduler.finished:
        committed += [shard.number for shard, _ in scheduler.step()]
        each_step()
    assert sorted(committed) == list(range(shards))
    return scheduler


def attempts_at(pool, number):
    return [task for _, task in pool.tasks if task.shard.number == number]


def test_shards_go_out_in_order_to_whoever_is_free():
    pool = SimulatedPool(lambda worker, task: after(1 if worker else 0.25, DONE), room=2)
    run(pool, 50)
    assert [task.shard.number for _, task in pool.tasks] == list(range(50))
    assert sum(worker == 0 for worker, _ in pool.tasks) == 40


@pytest.mark.parametrize("fault", [Fault.PASSING, Fault.LOST, Fault.MEMORY])
def test_a_fault_costs_one_retry_of_its_shard(fault):
    pool = SimulatedPool(
        lambda _, task: after(1, DONE if task.repeated or task.shard.number != 5 else Failure(fault, ""))
    )
    assert run(pool, 20).retries == 1
    assert len(pool.tasks) == 21


@pytest.mark.parametrize("retries", [0, 3])
def test_a_shard_that_always_kills_its_worker_fails_the_job_and_is_named(retries):
    pool = SimulatedPool(lambda _, task: after(1, LOST if task.shard.number == 5 else DONE))
    with pytest.raises(JobFailed, match=f"rows 50 to 59 after {retries + 1} attempts?: the actor died"):
        run(pool, 20, retries=retries)
    assert len(attempts_at(pool, 5)) == retries + 1


def test_a_fault_that_would_recur_is_not_retried():
    pool = SimulatedPool(lambda *_: after(1, Failure(Fault.FATAL, "the disk is full")), room=1)
    with pytest.raises(JobFailed, match="rows 0 to 9: the disk is full"):
        run(pool, 20)
    assert len(pool.tasks) == 1


def test_batches_shrink_after_running_out_of_memory_and_stay_small():
    pool = SimulatedPool(lambda _, task: after(1, DONE if task.shrink > 1 else Failure(Fault.MEMORY, "")))
    assert run(pool, 40).retries == 4
    assert {task.shrink for _, task in pool.tasks} == {1, 4}


def test_batches_shrink_for_a_shard_whose_workers_keep_dying():
    pool = SimulatedPool(lambda _, task: after(1, LOST if task.shard.number == 0 and task.shrink == 1 else DONE))
    run(pool, 40)
    assert [task.shrink for task in attempts_at(pool, 0)] == [1, 1, 4]


def test_a_hung_worker_is_replaced_at_the_time_limit():
    pool = SimulatedPool(lambda worker, _: after(1 if worker else math.inf, DONE), room=1)
    run(pool, 3, shard_timeout=50)
    assert pool.placed == {1}
    assert 50 < pool.now < 60


def test_an_outage_of_some_seconds_is_ridden_out_by_many_workers():
    pool = SimulatedPool(lambda *_: after(0.01, Failure(Fault.PASSING, "") if pool.now < 4 else DONE), room=100)
    run(pool, 200)


def test_a_worker_with_a_fault_of_its_own_cannot_use_up_the_retries():
    pool = SimulatedPool(lambda worker, _: after(1, DONE) if worker else after(0.01, Failure(Fault.PASSING, "")))
    assert run(pool, 200).retries < 10


def test_idle_workers_of_a_lost_node_cost_no_attempts():
    def work(worker, task):
        if worker >= 8 or task.shard.number:
            return after(1, DONE)
        return after(0 if task.repeated else 2, LOST)

    pool = SimulatedPool(work, room=8, start=lambda worker: after(1, Ready("doomed" if worker < 8 else "new")))
    assert run(pool, 8).retries == 1


def test_a_slow_node_does_not_hold_up_the_end():
    def start(worker):
        return after(1, Ready("slow" if worker < 2 else "fast"))

    pool = SimulatedPool(lambda worker, _: after(500 if worker < 2 else 1, DONE), start=start)
    run(pool, 40)
    assert pool.now < 25
    assert not pool.placed & {0, 1}


def test_a_shard_that_ends_twice_counts_once():
    pool = SimulatedPool(lambda _, task: after({0: 6, 1: 20}.get(task.shard.number, 1), DONE))
    run(pool, 8)
    assert len(attempts_at(pool, 0)) == 2


def test_the_pool_starts_with_what_it_gets_and_grows():
    pool, pending = SimulatedPool(room=1, wanted=4), set()

    def join():
        pending.add(len(pool.pending))
        pool.room = 4 if pool.now > 10 else 1

    assert run(pool, 50, join).workers.peak == 4
    assert 3 in pending
    assert pool.now < 25


def test_workers_without_work_are_released_and_no_more_are_asked_for():
    pool = SimulatedPool(lambda _, task: after(1 if task.shard.number else 100, DONE), room=8, wanted=20)
    late = set()
    run(pool, 16, lambda: 30 < pool.now < 90 and late.add((len(pool.placed), len(pool.pending))))
    assert late == {(2, 0)}


def test_with_no_room_the_job_says_why_and_gives_up(caplog):
    pool = SimulatedPool(room=0, wanted=2)
    with pytest.raises(JobFailed, match=r"no worker started within 100 s .*: there is no room"):
        run(pool, 5)
    assert caplog.messages == ["still waiting for a worker: there is no room"]
    assert 100 < pool.now < 101


def test_a_worker_that_refuses_the_job_refuses_it_for_all():
    pool = SimulatedPool(start=lambda _: after(1, Failure(Fault.FATAL, "there is no GPU")))
    with pytest.raises(JobRefused, match="there is no GPU"):
        run(pool, 5)


def test_a_node_that_joins_unfit_does_not_end_the_job(caplog):
    pool = SimulatedPool(start=lambda w: after(2, Failure(Fault.FATAL, "no numpy")) if w else after(1, Ready("good")))
    run(pool, 300)
    assert caplog.messages == ["a worker could not start: no numpy"]


def test_workers_that_always_die_at_the_start_end_the_job():
    with pytest.raises(JobFailed, match="no worker could start: the actor died"):
        run(SimulatedPool(start=lambda _: after(1, LOST)), 5)


def test_a_lone_worker_that_never_starts_gets_a_spare():
    pool = SimulatedPool(wanted=1, start=lambda worker: after(1 if worker else math.inf, Ready("node")))
    assert run(pool, 3).workers.peak == 1
    assert {worker for worker, _ in pool.tasks} == pool.placed == {1}
