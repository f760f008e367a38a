"""A scorer compares each row's prediction with its truth, which is a label or the baseline's prediction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.sketch import Sketch
from pipeline.predictors.predictor import P, Predicted

T = TypeVar("T")
"""A batch's truth."""


@dataclass(frozen=True)
class Scores:
    """One model's scores, with one value for each row of a batch."""

    stored: Columns
    """Scores that become result columns. Metrics may read them too."""
    unstored: Columns = field(default_factory=dict)
    """Scores that only the metrics read."""
    error: Array | None = None
    """How badly each row went. The report shows the rows with the most, and those where a candidate's rose most."""
    is_wrong: Array | None = None
    """The rows that may be shown as mistakes. By default those with an error above 0."""
    severity: Array | None = None
    """Ranks one model's mistakes in the report. By default the `error` does."""
    classes: Columns = field(default_factory=dict)
    """The `label` and the `prediction` to name beside an example, where each is one class."""
    focus: Array | None = None
    """Where rows are sequences, the index of the score that the report plots over time."""


@dataclass(frozen=True)
class Scorer(ABC, Generic[P, T]):
    label: str
    """The column of labels. It is empty in a job without labels."""

    needs_labels: ClassVar[bool] = True
    """False if a row is its own truth, as a language model's text is."""

    @abstractmethod
    def truth(self, records: pa.RecordBatch, baseline: Predicted[P]) -> T:
        """Reads the labels. For relative metrics, it may take the baseline's prediction instead. Raises `RowError`."""

    @abstractmethod
    def score(self, predicted: Predicted[P], truth: T) -> Scores:
        """Raises `RowError`."""

    def truth_columns(self, truth: T) -> Columns:
        """The result columns that all models share."""
        return {}

    def draw(self, truth: T, models: Sequence[Predicted[P]], position: int) -> Sequence[Sketch]:
        """An example row. `models` is one model, or the baseline and a candidate."""
        return ()
