"""A sweep streams a data set's shards through some models into consumers, and returns what those accumulated."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from interpreter import TensorSpec
from interpreter.ir.types import Array
from pipeline.data.binding.binding import Arrays, Binding, Bound, clipping_tally
from pipeline.data.dataset import DataSet
from pipeline.execution.inference import Inference
from pipeline.measures.accumulators import Accumulator, Columns, Counts, Keyed, Record
from pipeline.models.model import Model
from pipeline.results.parts import Destination
from pipeline.results.plan import Shard


@dataclass(frozen=True)
class Batch:
    records: pa.RecordBatch
    rows: Array
    """Their positions in the data set."""
    bound: Bound
    outputs: Sequence[Arrays]
    """For each model, with the tensors that it captures."""
    reduced: Sequence[Any] = ()
    """For each model, what the inference has left of outputs that are too large to keep."""
    results: dict[str, pa.Array] = field(default_factory=dict)
    """The columns that consumers add, which are written if the sweep has a destination."""
    notes: dict[str, dict[str, str]] = field(default_factory=dict)
    """Their metadata."""
    consumed: dict[str, Columns] = field(default_factory=dict)
    """What the consumers so far have returned."""
    shared: dict[str, Any] = field(default_factory=dict)
    """What one consumer has worked out, and later ones need."""


class Consumer(ABC):
    """Made by the driver, and pickled to the workers."""

    @property
    def columns(self) -> Sequence[str]:
        """Those of the data that it reads."""
        return ()

    @abstractmethod
    def start(self) -> Accumulator: ...

    @abstractmethod
    def consume(self, batch: Batch) -> Columns:
        """What its accumulator is to take, once all consumers have accepted the batch. Raises `RowError`."""


class SweepTally(Record):
    def __init__(self, consumers: Mapping[str, Consumer]) -> None:
        self.rows, self.seconds, self.binding = Counts(), Counts(), clipping_tally()
        self.timings = Keyed(lambda worker: Keyed(lambda kernel: Counts()))
        self.consumed: Keyed[Any] = Keyed(lambda name: consumers[name].start())


@dataclass(frozen=True)
class Sweep:
    dataset: DataSet
    binding: Binding
    models: Sequence[Model]
    consumers: Mapping[str, Consumer]
    captured: Mapping[str, Sequence[TensorSpec]] = field(default_factory=dict)
    """By a model's name, the inner tensors that it must return."""
    keep: Sequence[str] = ()
    stored: Sequence[TensorSpec] = ()
    """The tensors that go into the results."""
    destination: Destination | None = None
    inference: Inference | None = None
    """Of the same models, if it is not the plain one."""
    closes: Sequence[str] = ()
    """The names of earlier sweeps' models that workers need not keep open."""

    def start(self) -> SweepTally:
        return SweepTally(self.consumers)

    def read(self, shard: Shard, batch_rows: int) -> Iterator[pa.RecordBatch]:
        consumed = (column for consumer in self.consumers.values() for column in consumer.columns)
        columns = list(dict.fromkeys([*self.binding.columns, *consumed, *self.keep]))
        floats = sum(math.prod(spec.shape) for model in self.models for spec in model.inputs)
        return self.dataset.read(shard.start, shard.stop, columns, batch_rows, 4 * floats * batch_rows)
