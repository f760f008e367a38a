"""`--dry-run`: prints a job's whole plan, without writing or starting anything."""

from pipeline.data.binding.binding import clipping_tally
from pipeline.driver.advice import announce, warnings_of
from pipeline.driver.growth import Growth
from pipeline.driver.opening import plan_for_folder, refusing_bad_folder
from pipeline.execution.sizing import batch_rows, shard_bounds
from pipeline.job.spec import Job
from pipeline.migration.view import open_folder
from pipeline.results.plan import plan_to_resume, shards_between
from pipeline.results.summary import InputSummary, Section, TaskSummary


class PlannedShard(Section):
    start: int
    stop: int
    source: str


class PlannedModel(Section):
    name: str
    inputs: list[InputSummary]


class PlannedChoice(Section):
    subject: str
    value: str
    reason: str


class JobPlan(Section):
    rows: int
    resumes: bool
    shards: list[PlannedShard]
    models: list[PlannedModel]
    task: TaskSummary | None = None
    metrics: list[str]
    choices: list[PlannedChoice]
    notes: list[str]
    warnings: list[str]


def plan_only(job: Job) -> JobPlan:
    """Plans the job without running it. It refuses the same jobs and folders as `execute` does."""
    plan = plan_for_folder(job)
    sweep = plan.sweep
    with refusing_bad_folder(job):
        growth = Growth.of(store := open_folder(job.out), plan)
        begun = plan_to_resume(store, growth.fingerprint, overwrite=job.overwrite)
    shards = growth.extended(begun).shards if begun else shards_between(shard_bounds(job, sweep))
    shard_reason = "--shard-rows" if job.shard_rows else "the number of rows and workers, and the size of a row"
    plan.choices.add("shards", f"{len(shards):,}", "the output folder has them" if begun else shard_reason)
    batch_reason = "--batch-size" if job.batch_size else "the size of a row's inputs and outputs"
    plan.choices.add("rows in a batch", f"{batch_rows(job, sweep):,}", batch_reason)
    warnings = warnings_of(plan, sweep.start())
    announce(plan.choices.notes, warnings)
    measures = plan.evaluation.measures
    return JobPlan(
        rows=sweep.dataset.rows,
        resumes=begun is not None,
        shards=[PlannedShard(start=s.start, stop=s.stop, source=sweep.dataset.source_at(s.start)) for s in shards],
        models=[
            PlannedModel(name=m.name, inputs=sweep.binding.describe(m.name, clipping_tally())) for m in sweep.models
        ],
        task=measures.task,
        metrics=[metric.key for metric in (*measures.task_metrics.metrics, *measures.user_metrics.metrics)],
        choices=[PlannedChoice(**choice._asdict()) for choice in plan.choices.made],
        notes=plan.choices.notes,
        warnings=warnings,
    )
