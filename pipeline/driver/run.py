"""Runs a job, from its validated keys to its summary."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

from pipeline.conclusion.stored import Mapper
from pipeline.driver.advice import announce, warnings_of
from pipeline.driver.growth import Growth
from pipeline.driver.ledger import Ledger, Progress, figures_so_far
from pipeline.driver.opening import plan_for_folder, refusing_bad_folder
from pipeline.driver.stopping import notes_on_stopping, stages_to_run, stops_early
from pipeline.driver.summary import conclude_job, write_conclusion, write_status
from pipeline.driver.watch import Watch
from pipeline.errors import Damaged, JobError, JobFailed, JobRefused, Outage, cause_of
from pipeline.execution.group import WorkerGroup, worker_group
from pipeline.execution.ray_setup import cluster_to_join
from pipeline.execution.scheduler import Scheduler
from pipeline.execution.sizing import shard_bounds
from pipeline.interrupts import last_words, stopping_on_signals
from pipeline.job.spec import Job
from pipeline.migration.resuming import rewrite_parts
from pipeline.migration.view import open_folder
from pipeline.planning.plan import Plan
from pipeline.report.junit import write_junit
from pipeline.results.parts import Destination, first_error, results_schema
from pipeline.results.plan import delete_conclusions, open_plan
from pipeline.results.summary import Status, Summary
from pipeline.storage.claim import Claim
from pipeline.storage.store import Store


def execute(
    job: Job,
    on_progress: Callable[[Progress], None] = lambda _: None,
    plan: Plan | None = None,
    warm: WorkerGroup | None = None,
    amend: Callable[[Summary], None] = lambda _: None,
) -> Summary:
    """Runs or resumes a job, and returns its summary.

    A caller with many jobs may pass a ready `plan`, and `warm` workers that are running already. `amend` can change the
    summary before it is written.
    """
    since = time.monotonic()
    # Ray is stopped last, as that takes seconds which a terminated job may not have.
    with stopping_on_signals(), ExitStack() as ray_lifetime, ExitStack() as claim_lifetime:
        plan = plan or plan_for_folder(job)
        ledger = Ledger(plan.sweep.start(), stage_since=since)
        cluster = _check_placement(plan)
        with refusing_bad_folder(job):
            store = open_folder(job.out)
            claim = claim_lifetime.enter_context(Claim(store))
            claim_lifetime.enter_context(last_words(lambda _: claim.release()))
            growth = Growth.of(store, plan)
            cut = partial(shard_bounds, job, plan.sweep)
            begun = open_plan(store, growth.fingerprint, cut, overwrite=job.overwrite)
            shard_plan = growth.extended(begun)
            watch = Watch(store, shard_plan, plan)
            for shard, tally in watch.recover(growth):
                ledger.add(shard, tally)
            growth.record(store, begun, shard_plan)
            watch.save()
            ledger.resumed_rows = ledger.rows
            watch.accept_rewritten(rewrite_parts(store, plan))
            destination = Destination(job.out, shard_plan.id, claim.name, results_schema(store))
        shards = [shard for shard in shard_plan.shards if shard.number not in ledger.finished]
        stages = stages_to_run(plan, shard_plan.shards, ledger)
        if not shards:
            _check_bad_rows(store, job, ledger)  # a lower limit must not undo a complete folder
        with refusing_bad_folder(job):
            write_status(store, plan, ledger, "running")
            delete_conclusions(store)
        warned = warnings_of(plan, plan.sweep.start())
        announce(plan.choices.notes, warned)
        ledger.end_stage("prepare")

        show_gauges = _gauges(job.out) if cluster and shards else lambda *_: None
        with _recording_the_end(store, plan, ledger, claim, watch), _failing_on_bad_folder(job):
            among_workers: Mapper = map
            workers = warm
            for stage in stages:
                if stage and ledger.failed_rows <= job.max_errors:
                    may_stay = job.may_run_in_process()
                    group = worker_group(job, plan.plugins, plan.sweep, shards, cluster, may_stay=may_stay)
                    workers = workers or ray_lifetime.enter_context(group)
                    scheduler = workers.begin(replace(plan.sweep, destination=destination), stage)
                    among_workers = workers.map
                    for progress in _follow(scheduler, plan, ledger, watch):
                        claim.check()
                        on_progress(progress)
                        show_gauges(progress, ledger)
                if ledger.failed_rows > job.max_errors or stops_early(store, plan, ledger, among_workers):
                    break
            if workers:
                ledger.end_stage("run")
            claim.check(thoroughly=True)
            watch.check()
            _check_bad_rows(store, job, ledger)
            watch.save()
            conclusion = conclude_job(store, plan, ledger, among_workers)
            conclusion.summary.notes += notes_on_stopping(plan, ledger)
            unsaid = [warning for warning in conclusion.summary.warnings if warning not in warned]
            amend(conclusion.summary)
            summary = write_conclusion(store, conclusion)
        announce(notes_on_stopping(plan, ledger), unsaid)
        if job.junit:
            write_junit(job.junit, summary)
        return summary


def _check_placement(plan: Plan) -> str | None:
    """Refuses, while the folder is untouched, a place where the job cannot run. Returns the cluster's address."""
    cluster = None if plan.job.workers == 0 else cluster_to_join(plan.job.address)
    for model in plan.sweep.models if cluster is None else ():
        model.runtime.check_here(model)
    return cluster


def _gauges(out: str) -> Callable[[Progress, Ledger], None]:
    from pipeline.driver.gauges import Gauges  # it imports Ray

    return Gauges(out).show


def _follow(scheduler: Scheduler, plan: Plan, ledger: Ledger, watch: Watch) -> Iterator[Progress]:
    job = plan.job
    earlier_retries = ledger.retries
    so_far = partial(figures_so_far, plan.evaluation.measures, ledger.total.consumed)
    while not scheduler.finished:
        yield ledger.progress(plan.sweep.dataset.rows, len(scheduler.workers), so_far)
        for shard, tally in scheduler.step():
            ledger.add(shard.number, tally)
            watch.add(shard, tally)
        watch.glance()
        if scheduler.workers.peak and not ledger.workers:
            ledger.end_stage("start")
        ledger.workers = max(ledger.workers, scheduler.workers.peak)
        ledger.retries = earlier_retries + scheduler.retries
        if ledger.failed_rows > job.max_errors:
            # Shards under way are finished, so that the first bad row that we name is the first there is.
            scheduler.drop_unstarted()
    watch.finish_glancing()
    yield ledger.progress(plan.sweep.dataset.rows, len(scheduler.workers), so_far)


def _check_bad_rows(store: Store, job: Job, ledger: Ledger) -> None:
    if ledger.failed_rows > job.max_errors and ledger.first_bad_shard is not None:
        raise JobFailed(
            first_error(store, ledger.first_bad_shard),
            f"{ledger.failed_rows:,} of the {ledger.rows:,} rows so far "
            f"failed (see errors/), and --max-errors is {job.max_errors:,}; raise it to go on from here without them",
        )


@contextmanager
def _failing_on_bad_folder(job: Job) -> Iterator[None]:
    try:
        yield
    except Outage as error:
        raise JobFailed(str(error)) from error
    except (OSError, Damaged) as error:
        raise JobFailed(f"cannot use the output folder {job.out}: {cause_of(error)}") from error


@contextmanager
def _recording_the_end(store: Store, plan: Plan, ledger: Ledger, claim: Claim, watch: Watch) -> Iterator[None]:
    """Leaves a true summary behind a job that ends early, and a note on the exception that says how to go on."""

    def record(error: BaseException) -> None:
        is_noted = "are done and kept" in "".join(getattr(error, "__notes__", []))
        if not is_noted and not isinstance(error, JobRefused) and ledger.failed_rows <= plan.job.max_errors:
            again = "without --overwrite " if plan.job.overwrite else ""
            error.add_note(
                f"{ledger.rows:,} of {plan.sweep.dataset.rows:,} rows are done and kept; "
                f"run the same command again {again}to resume"
            )
        status: Status = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
        with suppress(OSError, JobError):
            claim.check(thoroughly=True)
            write_status(store, plan, ledger, status, str(error))
            watch.save()

    with last_words(record):
        try:
            try:
                yield
            except JobFailed:
                with suppress(OSError, Outage):
                    watch.look()  # a file that was replaced seems damaged to a worker
                raise
        except BaseException as error:
            record(error)
            raise
