"""No task: the outputs are stored as they are."""

from pipeline.metrics.totals import MetricSet
from pipeline.predictors.predictor import RawOutputs
from pipeline.tasks.sequences import likely_invokers
from pipeline.tasks.setup import TaskSetup
from pipeline.tasks.task import Parts, Task, register


def _plan(setup: TaskSetup) -> Parts:
    return Parts(RawOutputs(next(iter(setup.outputs))), None)


RAW = Task("raw", _plan, MetricSet([]), keys=["threshold"], invokers=likely_invokers)
register(RAW)
