"""A sweep streams a data set's shards through a predictor into a consumer, and returns what that has accumulated."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import pyarrow as pa

from interpreter import TensorSpec
from pipeline.data.binding.binding import Binding, clipping_tally
from pipeline.data.dataset import DataSet
from pipeline.metrics.accumulators import A, AccumulatorGroup, Counts, Keyed
from pipeline.predictors.invoker import Invoker
from pipeline.predictors.predictor import Batch, Participant, Predicted, Predictor
from pipeline.results.columns import ResultColumns
from pipeline.results.parts import Destination
from pipeline.results.plan import Shard
from pipeline.runners.model import Model


class Consumer(ABC, Generic[A]):
    """The driver makes it, and it is pickled to the workers."""

    @property
    def columns(self) -> Sequence[str]:
        """The columns of the data that it reads."""
        return ()

    @abstractmethod
    def start(self) -> A: ...

    @abstractmethod
    def consume(self, batch: Batch, predictions: Sequence[Predicted[Any]], tally: A) -> ResultColumns:
        """Adds a batch to the tally. If it raises `RowError`, it must not have changed the tally yet."""


class SweepTally(AccumulatorGroup, Generic[A]):
    def __init__(self, consumed: A) -> None:
        self.rows = Counts()
        self.blamed = Counts()
        """By candidate, the rows that failed with it alone."""
        self.seconds = Counts()
        self.binding = clipping_tally()
        self.timings = Keyed(lambda worker: Keyed(lambda kernel: Counts()))
        self.consumed = consumed


@dataclass(frozen=True)
class Sweep:
    dataset: DataSet
    binding: Binding
    participants: Sequence[Participant]
    predictor: Predictor[Any]
    consumer: Consumer[Any]
    keep: Sequence[str] = ()
    stored: Sequence[TensorSpec] = ()
    """The tensors that go into the results."""
    destination: Destination | None = None
    closes: Sequence[str] = ()
    """The names of earlier sweeps' models that workers need not keep open."""
    consumer_bytes: int = 0
    """The memory that the consumer needs in each worker, if that is much."""

    @property
    def invokers(self) -> list[Invoker]:
        """The invokers that run a model."""
        return [participant.invoker for participant in self.participants if participant.invoker.entries]

    @property
    def models(self) -> list[Model]:
        return [invoker.model for invoker in self.invokers]

    @property
    def inputs(self) -> list[TensorSpec]:
        """The specs of all the tensors that the data gives the models for one row."""
        return [spec for invoker in self.invokers for spec in invoker.request.inputs]

    @property
    def other_columns(self) -> list[str]:
        """The columns of the data that are read although they feed no model."""
        saved = (column for participant in self.participants for column in participant.invoker.columns)
        return [*saved, *self.consumer.columns]

    def start(self) -> SweepTally[Any]:
        return SweepTally(self.consumer.start())

    def read(self, shard: Shard, batch_rows: int) -> Iterator[pa.RecordBatch]:
        columns = list(dict.fromkeys([*self.binding.columns, *self.other_columns, *self.keep]))
        floats = sum(math.prod(spec.shape) for spec in self.inputs)
        return self.dataset.read(shard.start, shard.stop, columns, batch_rows, 4 * floats * batch_rows)
