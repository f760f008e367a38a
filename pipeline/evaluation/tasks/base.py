"""What every kind of labelled task does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.evaluation.rows import Rows
from pipeline.results.store import Store
from pipeline.tally import Tally


@dataclass(frozen=True)
class Judgement:
    """One model on one batch."""

    columns: dict[str, pa.Array]
    tally: Tally
    merit: Array
    """For each row, a number that is greater where the model did better. Models are compared on it, row by row."""
    counted: Array | slice
    """The rows that have a merit."""
    classes: Array | None = None


@dataclass(frozen=True)
class Task(ABC):
    name: ClassVar[str]
    output: str
    column: str

    @abstractmethod
    def truth(self, batch: pa.RecordBatch) -> Rows:
        """The labels. Raises `RowError`."""

    def truth_columns(self, truth: Any) -> dict[str, pa.Array]:
        return {}

    @abstractmethod
    def judge(self, rows: Array, values: Rows, truth: Any) -> Judgement:
        """`values` are the output's, in real units. Raises `RowError`."""

    @abstractmethod
    def metrics(self, tally: Tally) -> dict[str, float]:
        """With the same keys for an empty tally."""

    def read_back(self, store: Store | None, candidate: str | None) -> dict[str, float]:
        """Metrics that no small tally can hold, from the results. Without a store, their keys with NaN."""
        return {}

    @abstractmethod
    def contrast(
        self, baseline: Mapping[str, float], candidate: Mapping[str, float], paired: Tally
    ) -> dict[str, float]:
        """`paired` has the moments of the rows' drops in merit, and how many rows `lost` and `gained`."""

    @abstractmethod
    def verdict(self, contrast: Mapping[str, float]) -> str: ...

    def describe(self, tallies: Mapping[str, Tally]) -> dict[str, Any]:
        return {}

    def tables(self, tallies: Mapping[str, Tally]) -> dict[str, pa.Table]:
        return {}

    def warnings(self, tally: Tally) -> list[str]:
        return []


def verdict_on_loss(low: float, high: float) -> str:
    """From the interval of a loss. Where there is none, nothing can be said but that the outputs differ."""
    return "worse" if low > 0 else "better" if high < 0 else "no significant difference" if low <= high else "different"
