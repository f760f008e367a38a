"""A job from its spec to its summary."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from pipeline.errors import JobError, JobFailed, JobRefused, cause_of
from pipeline.execution.assignment import Assignment, prepare
from pipeline.execution.crew import Policy
from pipeline.execution.ledger import Ledger, Progress
from pipeline.execution.local_pool import local_pool
from pipeline.execution.pool import Pool
from pipeline.execution.scheduler import Scheduler
from pipeline.execution.sizing import shard_bounds, usable_cores
from pipeline.execution.worker import Destination
from pipeline.interrupts import stopping_on_signals
from pipeline.job.spec import Job
from pipeline.ray_setup import cluster_to_join
from pipeline.results.claim import Claim
from pipeline.results.parts import first_error, recover
from pipeline.results.plan import Shard, delete_conclusions, open_plan, plan_to_resume, shards_between
from pipeline.results.store import Store
from pipeline.results.summary import write_conclusion, write_status
from pipeline.strict_json import publishable

log = logging.getLogger(__name__)


def execute(job: Job, on_progress: Callable[[Progress], None] = lambda _: None) -> dict[str, Any]:
    """Run or resume a job, and return its summary."""
    ledger = Ledger()
    # Ray is stopped last, as that takes seconds which a terminated job may not have.
    with stopping_on_signals(), ExitStack() as ray_lifetime, ExitStack() as claim_lifetime:
        assignment = prepare(job)
        cluster = _check_placement(assignment)
        with _refusing_bad_folder(job):
            store, fingerprint = Store(job.out), assignment.fingerprint()
            claim = claim_lifetime.enter_context(Claim(store))
            plan = open_plan(store, fingerprint, lambda: shard_bounds(assignment), overwrite=job.overwrite)
            for shard, tally in recover(store, plan.id):
                ledger.add(shard, tally)
            ledger.resumed_rows = ledger.rows
        shards = [shard for shard in plan.shards if shard.number not in ledger.finished]
        if not shards:
            _check_bad_rows(store, job, ledger)  # a lower limit must not undo a complete folder
        with _refusing_bad_folder(job):
            write_status(store, assignment, ledger, "running")
            delete_conclusions(store)
        warned = _warn(assignment.warnings({}))
        ledger.end_stage("prepare")

        with _recording_the_end(store, assignment, ledger, claim), _failing_on_bad_folder(job):
            if shards and ledger.failed_rows <= job.max_errors:
                destination = Destination(job.out, plan.id, claim.name)
                with _open_pool(assignment, destination, cluster, len(shards), ray_lifetime) as pool:
                    for progress in _run_shards(pool, shards, assignment, ledger):
                        claim.check()
                        on_progress(progress)
            claim.check(thoroughly=True)
            _check_bad_rows(store, job, ledger)
            summary = write_conclusion(store, assignment, ledger)
        _warn([warning for warning in summary["warnings"] if warning not in warned])
        return summary


def rehearse(job: Job) -> dict[str, Any]:
    """What `execute` would do, with its refusals of the job and the folder. Writes nothing and starts nothing."""
    assignment = prepare(job)
    with _refusing_bad_folder(job):
        plan = plan_to_resume(Store(job.out), assignment.fingerprint(), overwrite=job.overwrite)
    shards = plan.shards if plan else shards_between(shard_bounds(assignment))
    source_of, bindings = assignment.dataset.source_of, assignment.binding.describe({})
    rehearsal = {
        "rows": assignment.dataset.rows,
        "resumes": plan is not None,
        "shards": [{"start": shard.start, "stop": shard.stop, "source": source_of(shard.start)} for shard in shards],
        "models": [{"name": model.name, "inputs": inputs} for model, inputs in zip(assignment.models, bindings)],
        "warnings": _warn(assignment.warnings({})),
    }
    return dict(publishable(rehearsal))


def _check_placement(assignment: Assignment) -> str | None:
    """Refuses, while the folder is untouched, a place where the job cannot run. Returns the cluster's address."""
    job = assignment.job
    cluster = None if job.workers == 0 else cluster_to_join(job.address)
    for model in assignment.models:
        if cluster is None and model.spec.backend not in ("auto", "numpy"):
            model.open([])
    return cluster


def _open_pool(
    assignment: Assignment, destination: Destination, cluster: str | None, shards: int, ray_lifetime: ExitStack
) -> AbstractContextManager[Pool]:
    job = assignment.job
    if job.workers == 0:
        return local_pool(assignment, destination)
    from pipeline.execution.ray_pool import ray_pool
    from pipeline.execution.ray_session import ray_session

    cores, weights = min(job.workers or usable_cores(), shards), sum(len(m.content) for m in assignment.models)
    ray_lifetime.enter_context(ray_session(cluster, cores, weights))
    return ray_pool(assignment, destination, can_grow=cluster is not None)


def _run_shards(pool: Pool, shards: Sequence[Shard], assignment: Assignment, ledger: Ledger) -> Iterator[Progress]:
    job = assignment.job
    scheduler = Scheduler(pool, shards, Policy(job.retries, job.shard_timeout, job.start_timeout))
    while not scheduler.finished:
        yield ledger.progress(assignment.dataset.rows, len(scheduler.crew))
        for shard, tally in scheduler.step():
            ledger.add(shard.number, tally)
        if scheduler.crew.peak and not ledger.workers:
            ledger.end_stage("start")
        ledger.workers, ledger.retries = scheduler.crew.peak, scheduler.retries
        if ledger.failed_rows > job.max_errors:
            # Shards under way are finished, so that the first bad row that we name is the first there is.
            scheduler.drop_unstarted()
    yield ledger.progress(assignment.dataset.rows, len(scheduler.crew))
    ledger.end_stage("run")


def _check_bad_rows(store: Store, job: Job, ledger: Ledger) -> None:
    if ledger.failed_rows > job.max_errors and ledger.first_bad_shard is not None:
        raise JobFailed(
            f"{first_error(store, ledger.first_bad_shard)}\n{ledger.failed_rows:,} of the {ledger.rows:,} rows so far "
            f"failed (see errors/), and --max-errors is {job.max_errors:,}; raise it to go on from here without them"
        )


def _warn(warnings: list[str]) -> list[str]:
    for warning in warnings:
        log.warning("%s", warning)
    return warnings


@contextmanager
def _refusing_bad_folder(job: Job) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise JobRefused(f"cannot use the output folder {job.out}: {cause_of(error)}") from error
    except JobFailed as error:
        raise JobRefused(str(error)) from error


@contextmanager
def _failing_on_bad_folder(job: Job) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JobFailed(f"cannot use the output folder {job.out}: {cause_of(error)}") from error


@contextmanager
def _recording_the_end(store: Store, assignment: Assignment, ledger: Ledger, claim: Claim) -> Iterator[None]:
    """Leaves a true summary behind a job that ends early, and a note on the exception that says how to go on."""
    try:
        yield
    except BaseException as error:
        status = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
        with suppress(OSError, JobError):
            claim.check(thoroughly=True)
            write_status(store, assignment, ledger, status, str(error))
        if not isinstance(error, JobRefused) and ledger.failed_rows <= assignment.job.max_errors:
            again = "without --overwrite " if assignment.job.overwrite else ""
            error.add_note(
                f"{ledger.rows:,} of {assignment.dataset.rows:,} rows are done and kept; "
                f"run the same command again {again}to resume"
            )
        raise
