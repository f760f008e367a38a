"""A job from its spec to its summary."""

from typing import Any

from pipeline.data.binding import bind
from pipeline.data.dataset import open_dataset
from pipeline.evaluation.evaluation import plan_evaluation
from pipeline.execution.shards import plan_shards
from pipeline.execution.worker import Assignment, Worker
from pipeline.job.spec import Job
from pipeline.models import load_plugins, read_model
from pipeline.results.store import Store
from pipeline.results.summary import write_summary
from pipeline.tally import Tally, add_into


def prepare(job: Job) -> Assignment:
    """Everything that can be refused before any work."""
    load_plugins(job)
    models = [read_model(spec) for spec in job.resolved_models()]
    dataset = open_dataset(job)
    return Assignment(job, models, dataset, bind(job, models, dataset), plan_evaluation(job, models, dataset))


def execute(job: Job) -> dict[str, Any]:
    assignment, store, total = prepare(job), Store(job.out), Tally()
    worker = Worker(assignment, "driver")
    for shard in plan_shards(assignment.dataset.rows, job.shard_rows or 4096):
        batches = assignment.dataset.read(shard.start, shard.stop, assignment.columns, job.batch_size or 256)
        output = worker.process(shard, batches)
        store.commit(output)
        add_into(total, output.tally)
    return write_summary(store, assignment, total)
