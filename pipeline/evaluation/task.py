"""What a task is: a way to score a model's outputs against labels. A module registers one with `@task`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.dataset import DataSet
from pipeline.data.transforms.base import Placement
from pipeline.evaluation.heads import Head
from pipeline.evaluation.rows import Rows
from pipeline.evaluation.setup import TaskSetup
from pipeline.execution.inference import Inference
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.measures.accumulators import Accumulator, Columns, Record
from pipeline.measures.bootstrap import Pool
from pipeline.measures.metrics import Metric
from pipeline.models.model import Model


@dataclass(frozen=True)
class Predicted:
    """What one model made of a batch."""

    predictor: int
    outputs: Mapping[str, Rows]
    """All of them, in real units, under the baseline's names."""
    placements: Callable[[], list[Placement]]
    """Where each row's picture lies in the model's input."""
    reduced: Any = None
    """What the task's own `inference` has made of them."""
    seconds: Array | None = None
    """How long each row's audio lasts; NaN without any."""


@dataclass(frozen=True)
class Task(ABC):
    name: ClassVar[str]
    declared: ClassVar[Sequence[Metric]]
    """Its metrics. The mean of a `column` is computed for it, and so are all intervals and changes."""
    keys: ClassVar[Sequence[str]] = ()
    """Of the job's keys that only some tasks have a use for, those that this one has."""
    counts: ClassVar[str] = "rows"
    worst_rows: ClassVar[tuple[str, str]] = ("Worst rows", "error")
    """What the report calls the rows in its tally's `worst`, and the figure that they are ranked by."""
    class_rates: ClassVar[Sequence[str]] = ()
    """The columns of its `classes.parquet` that the report shows. The first tells which classes lost most."""
    pool: ClassVar[type[Pool] | None] = None
    """What computes its metrics of the whole set, and their bootstrap, from the stored scores."""
    decodes: ClassVar[bool] = False
    """Whether it makes sense of each model's outputs by itself, so that they need not be like the baseline's."""
    finds_objects: ClassVar[bool] = False
    """Whether all of a model's outputs together are what it found, so that none is a vector of classes."""
    takes_steps: ClassVar[bool] = False
    """Whether it scores the outputs of all of a sequence's steps, and not one that is pooled from them."""
    scores_audio: ClassVar[bool] = False
    agreement: ClassVar[Sequence[str]] = ()
    """Without labels, the metrics to give of a candidate against the baseline's predictions."""
    compared: ClassVar[Sequence[Metric]] = ()
    """What it measures of a candidate against the baseline, with labels or without."""
    quoted: ClassVar[Sequence[str]] = ()
    """The keys of those that the verdict's text gives."""

    output: str
    """The one that its comparisons are listed under."""
    column: str
    """Of the labels; empty without any."""

    @classmethod
    def inference(cls, options: EvaluationOptions, models: Sequence[Model], dataset: DataSet) -> Inference | None:
        """Its own way to run the models, if it has one and is meant. It then needs no labels. Raises `JobRefused`."""
        return None

    @classmethod
    def fits(cls, setup: TaskSetup) -> bool:
        """Whether the model and the first labels leave no doubt that it is meant."""
        return False

    @classmethod
    def plan(cls, setup: TaskSetup) -> Self:
        """Raises `JobRefused`."""
        return cls(next(iter(setup.predictors[0].outputs)), setup.column)

    @property
    def metrics(self) -> Sequence[Metric]:
        return self.declared

    @property
    def class_head(self) -> Head | None:
        """How `output` names a class, if that is what is scored."""
        return None

    @classmethod
    def wording(cls) -> dict[str, Any]:
        words = {"counts": cls.counts, "worst_rows": cls.worst_rows, "class_rates": cls.class_rates}
        return words | {"quoted": cls.quoted}

    def agreement_metrics(self) -> dict[str, Metric]:
        """By the key of the metric that each is."""
        own = {metric.key: metric for metric in self.metrics}
        return {
            key: Metric(f"{key}_agreement", f"{own[key].title} against the baseline", own[key].unit, agrees_in=key)
            for key in self.agreement
        }

    def compares_values(self, output: str) -> bool:
        """Whether two models' numbers for that output can be compared place by place."""
        return True

    def as_truth(self, predicted: Predicted) -> Any:
        """The baseline's predictions as labels, for a task with an `agreement`."""
        raise NotImplementedError

    def truth(self, records: pa.RecordBatch, placements: Callable[[], list[Placement]]) -> Any:
        """The labels, as `score` takes them. Raises `RowError`."""
        return records[self.column]

    def truth_columns(self, truth: Any) -> Columns:
        return {}

    @abstractmethod
    def score(self, predicted: Predicted, truth: Any) -> Columns:
        """Scores for each row, which are results unless their name starts with `_`. Raises `RowError`."""

    def start(self) -> Accumulator:
        """For one model's scores, with `row` and the truth's columns, where means are not enough."""
        return Record()

    def measure(self, tally: Any) -> dict[str, float]:
        """The metrics that follow from that accumulator."""
        return {}

    def against_baseline(self, tally: Any) -> dict[str, float]:
        """Those of `compared` that follow from a candidate's accumulator; its pool gives the others."""
        return {}

    def doubt(self, tally: Any, figures: Mapping[str, float]) -> str | None:
        """What follows a model's name if it is no better than chance, so that nothing can be concluded from it."""
        return None

    def describe(self, tallies: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    def tables(self, tallies: Mapping[str, Any], pools: Mapping[str, Any]) -> dict[str, pa.Table]:
        return {}

    def files(self, candidate: str | None, scores: Callable[..., Iterable[Columns]]) -> dict[str, Iterable[bytes]]:
        """Further files for a model, from the parts of its stored scores of those names."""
        return {}

    def warnings(self, tally: Any) -> list[str]:
        return []


TASKS: dict[str, type[Task]] = {}
T = TypeVar("T", bound=type[Task])


def task(name: str) -> Callable[[T], T]:
    """Register a task for `--task NAME`."""

    def register(kind: T) -> T:
        kind.name, TASKS[name] = name, kind
        return kind

    return register
