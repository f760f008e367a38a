"""A task is a short recipe. It is data: a module fills in a `Task`, and passes it to `register`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.errors import JobRefused
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.sketch import Sketch
from pipeline.metrics.totals import MetricSet
from pipeline.predictors.invoker import Invoker
from pipeline.predictors.predictor import Predictor
from pipeline.tasks.scorer import Scorer
from pipeline.tasks.sequences import pooling_invokers
from pipeline.tasks.setup import JobSetup, TaskSetup


class Ambiguous(JobRefused):
    """A task's `recognize` raises it to keep every other task from being inferred too."""


@dataclass(frozen=True)
class Parts:
    """A task as it is set up for one job."""

    predictor: Predictor[Any]
    scorer: Scorer[Any, Any] | None
    """The scorer. It is left out of a job in which none of the metrics can be measured."""
    metrics: MetricSet | None = None
    """The metrics, if they depend on the job. By default they are the task's."""
    settings: Mapping[str, float | None] = field(default_factory=dict)
    """Further keys of the summary's `task`."""
    read_classes: Callable[[pa.RecordBatch], Array] | None = None
    """For a task whose label is one class: reads that class's number, which a user's `--metric` then gets."""


@dataclass(frozen=True)
class Presentation:
    """How the report speaks of a task."""

    counts: str = "rows"
    """The unit that `classes.parquet` counts."""
    worst_rows: tuple[str, str] = ("Worst rows", "error")
    """The title of the mistakes, and the name of the figure that ranks them."""
    class_rates: Sequence[str] = ()
    """The columns of `classes.parquet` to show. The first tells which classes lost most."""
    quoted: Sequence[str] = ()
    """The relative metrics that the verdict's text gives."""
    plots_loudness: bool = False
    """Whether the plot of a clip shows how loud the output is, and not one of its scores."""
    row_score: str | None = None
    """For `diff`, which has only the stored columns: the one whose fall ranks the examples."""
    drawn_column: str | None = None
    redraw: Callable[[Columns, int], Sketch] | None = None
    """For `diff`: draws one row's prediction from the `drawn_column`."""


@dataclass(frozen=True)
class Task:
    name: str
    plan: Callable[[TaskSetup], Parts]
    """Makes all of the task's choices. Raises `JobRefused`."""
    metrics: MetricSet
    _: KW_ONLY
    keys: Sequence[str] = ()
    """The task-specific job keys that it accepts."""
    recognize: Callable[[TaskSetup], str | None] = lambda _: None
    """Returns why this task must be the one that is meant, for a job that names none. None if there is any doubt.

    It may raise `JobRefused`, which the user sees if no other task is recognized.
    """
    suits: Callable[[TaskSetup], bool] = lambda _: False
    """Whether it could decode these outputs. A job that recognizes no task suggests those that could."""
    invokers: Callable[[JobSetup], Sequence[Invoker]] = pooling_invokers
    """How each model is called. By default a row gives one answer."""
    recognize_early: Callable[[JobSetup], str | None] = lambda _: None
    """Like `recognize`, but for a task whose `invokers` ask the data for other inputs than the models' own."""
    compares_predictions: bool = False
    """Whether models are compared by what they predict, so that their outputs need not be alike."""
    keeps: Sequence[str] = ()
    """Columns to copy into the results if the data has them."""
    presentation: Presentation = Presentation()


TASKS: dict[str, Task] = {}


def register(task: Task) -> None:
    TASKS[task.name] = task
