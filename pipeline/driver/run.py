"""A job from its spec to its summary."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pipeline.data.binding.binding import clipping_tally
from pipeline.driver.estimates import estimates
from pipeline.driver.ledger import Ledger, Progress
from pipeline.driver.overlap import refuse_overlap
from pipeline.driver.preparation import Prepared, prepare
from pipeline.driver.summary import write_conclusion, write_status
from pipeline.driver.watch import Watch
from pipeline.errors import Damaged, JobError, JobFailed, JobRefused, Outage, cause_of
from pipeline.evaluation.stored import Mapper
from pipeline.execution.group import WorkerGroup, worker_group
from pipeline.execution.ray_setup import cluster_to_join
from pipeline.execution.scheduler import Scheduler
from pipeline.execution.sizing import shard_bounds
from pipeline.interrupts import last_words, stopping_on_signals
from pipeline.job.spec import Job
from pipeline.report.junit import write_junit
from pipeline.results.parts import Destination, first_error
from pipeline.results.plan import delete_conclusions, open_plan, plan_to_resume, shards_between
from pipeline.storage.claim import Claim
from pipeline.storage.store import Store
from pipeline.storage.strict_json import publishable

log = logging.getLogger(__name__)


def execute(
    job: Job,
    on_progress: Callable[[Progress], None] = lambda _: None,
    prepared: Prepared | None = None,
    warm: WorkerGroup | None = None,
) -> dict[str, Any]:
    """Run or resume a job, and return its summary. A caller with many jobs may bring it `prepared`, and workers."""
    since = time.monotonic()
    # Ray is stopped last, as that takes seconds which a terminated job may not have.
    with stopping_on_signals(), ExitStack() as ray_lifetime, ExitStack() as claim_lifetime:
        prepared = prepared or prepare(job)
        refuse_overlap(prepared)
        ledger = Ledger(prepared.sweep.start(), stage_since=since)
        cluster = _check_placement(prepared)
        with _refusing_bad_folder(job):
            store, fingerprint = Store(job.out), prepared.fingerprint()
            claim = claim_lifetime.enter_context(Claim(store))
            claim_lifetime.enter_context(last_words(lambda _: claim.release()))
            plan = open_plan(store, fingerprint, lambda: shard_bounds(job, prepared.sweep), overwrite=job.overwrite)
            watch = Watch(store, plan, prepared)
            for shard, tally in watch.recover():
                ledger.add(shard, tally)
            ledger.resumed_rows = ledger.rows
        shards = [shard for shard in plan.shards if shard.number not in ledger.finished]
        if not shards:
            _check_bad_rows(store, job, ledger)  # a lower limit must not undo a complete folder
        with _refusing_bad_folder(job):
            write_status(store, prepared, ledger, "running")
            delete_conclusions(store)
        _note(prepared.notes())
        warned = _warn(prepared.warnings(prepared.sweep.start()))
        ledger.end_stage("prepare")

        with _recording_the_end(store, prepared, ledger, claim, watch), _failing_on_bad_folder(job):
            among_workers: Mapper = map
            if shards and ledger.failed_rows <= job.max_errors:
                # Only an actor can be given up when it hangs, or survive a crash in the user's code.
                may_stay = not (job.runs_own_code() or "shard_timeout" in job.model_fields_set)
                group = worker_group(job, prepared.plugins, prepared.sweep, shards, cluster, may_stay=may_stay)
                sweep = replace(
                    prepared.sweep,
                    destination=Destination(job.out, plan.id, claim.name, _columns_so_far(store, prepared)),
                )
                workers = warm or ray_lifetime.enter_context(group)
                scheduler, among_workers = workers.begin(sweep, shards), workers.map
                show_gauges = _gauges(job.out) if cluster else lambda *_: None
                for progress in _follow(scheduler, prepared, ledger, watch):
                    claim.check()
                    on_progress(progress)
                    show_gauges(progress, ledger)
            claim.check(thoroughly=True)
            watch.check()
            _check_bad_rows(store, job, ledger)
            watch.save()
            summary = write_conclusion(store, prepared, ledger, among_workers)
        _warn([warning for warning in summary["warnings"] if warning not in warned])
        if job.junit:
            write_junit(job.junit, summary)
        return summary


def rehearse(job: Job) -> dict[str, Any]:
    """What `execute` would do, with its refusals of the job and the folder. Writes nothing and starts nothing."""
    prepared = prepare(job)
    refuse_overlap(prepared)
    with _refusing_bad_folder(job):
        plan = plan_to_resume(Store(job.out), prepared.fingerprint(), overwrite=job.overwrite)
    shards = plan.shards if plan else shards_between(shard_bounds(job, prepared.sweep))
    source_of, bindings = prepared.sweep.dataset.source_of, prepared.sweep.binding.describe(clipping_tally())
    rehearsal = {
        "rows": prepared.sweep.dataset.rows,
        "resumes": plan is not None,
        "shards": [{"start": shard.start, "stop": shard.stop, "source": source_of(shard.start)} for shard in shards],
        "models": [{"name": model.name, "inputs": inputs} for model, inputs in zip(prepared.sweep.models, bindings)],
        "notes": _note(prepared.notes()),
        "warnings": _warn(prepared.warnings(prepared.sweep.start())),
    }
    return dict(publishable(rehearsal))


def _check_placement(prepared: Prepared) -> str | None:
    """Refuses, while the folder is untouched, a place where the job cannot run. Returns the cluster's address."""
    job = prepared.job
    cluster = None if job.workers == 0 else cluster_to_join(job.address)
    for model in prepared.sweep.models:
        if cluster is None and (model.spec.is_hosted or model.spec.backend not in ("auto", "numpy")):
            model.open()
    return cluster


def _gauges(out: str) -> Callable[[Progress, Ledger], None]:
    from pipeline.driver.gauges import Gauges  # it imports Ray

    return Gauges(out).show


def _columns_so_far(store: Store, prepared: Prepared) -> list[str] | None:
    for part in store.parts("results")[:1] if prepared.as_format_1 else ():
        with store.open_table(part) as reader:
            return list(reader.schema_arrow.names)
    return None


def _follow(scheduler: Scheduler, prepared: Prepared, ledger: Ledger, watch: Watch) -> Iterator[Progress]:
    job, so_far = prepared.job, partial(estimates, prepared.evaluation, ledger.total)
    while not scheduler.finished:
        yield ledger.progress(prepared.sweep.dataset.rows, len(scheduler.workers), so_far)
        for shard, tally in scheduler.step():
            ledger.add(shard.number, tally)
            watch.add(shard, tally)
        watch.glance()
        if scheduler.workers.peak and not ledger.workers:
            ledger.end_stage("start")
        ledger.workers, ledger.retries = scheduler.workers.peak, scheduler.retries
        if ledger.failed_rows > job.max_errors:
            # Shards under way are finished, so that the first bad row that we name is the first there is.
            scheduler.drop_unstarted()
    yield ledger.progress(prepared.sweep.dataset.rows, len(scheduler.workers), so_far)
    ledger.end_stage("run")


def _check_bad_rows(store: Store, job: Job, ledger: Ledger) -> None:
    if ledger.failed_rows > job.max_errors and ledger.first_bad_shard is not None:
        raise JobFailed(
            f"{first_error(store, ledger.first_bad_shard)}\n{ledger.failed_rows:,} of the {ledger.rows:,} rows so far "
            f"failed (see errors/), and --max-errors is {job.max_errors:,}; raise it to go on from here without them"
        )


def _note(notes: list[str]) -> list[str]:
    for note in notes:
        log.info("%s", note)
    return notes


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
    except Outage as error:
        raise JobFailed(str(error)) from error
    except (OSError, Damaged) as error:
        raise JobFailed(f"cannot use the output folder {job.out}: {cause_of(error)}") from error


@contextmanager
def _recording_the_end(store: Store, prepared: Prepared, ledger: Ledger, claim: Claim, watch: Watch) -> Iterator[None]:
    """Leaves a true summary behind a job that ends early, and a note on the exception that says how to go on."""

    def record(error: BaseException) -> None:
        is_noted = "are done and kept" in "".join(getattr(error, "__notes__", []))
        if not is_noted and not isinstance(error, JobRefused) and ledger.failed_rows <= prepared.job.max_errors:
            again = "without --overwrite " if prepared.job.overwrite else ""
            error.add_note(
                f"{ledger.rows:,} of {prepared.sweep.dataset.rows:,} rows are done and kept; "
                f"run the same command again {again}to resume"
            )
        status = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
        with suppress(OSError, JobError):
            claim.check(thoroughly=True)
            write_status(store, prepared, ledger, status, str(error))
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
