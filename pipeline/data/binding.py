"""Which column feeds which input, and how its values become that input's."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from PIL import Image

from interpreter import TensorSpec
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused
from pipeline.job.spec import Job
from pipeline.models import Model
from pipeline.tally import Tally

Arrays: TypeAlias = dict[str, Any]
"""What `Interpreter.run` takes and gives: for each name, an array of rows or a list of them."""


@dataclass(frozen=True)
class Binding:
    """Made by the driver, which refuses what is ambiguous, and pickled to the workers."""

    feeds: Sequence[Sequence[tuple[TensorSpec, str]]]

    @property
    def columns(self) -> list[str]:
        return [column for feeds in self.feeds for _, column in feeds]

    def inputs(self, batch: pa.RecordBatch) -> tuple[list[Arrays], Tally]:
        """Each model's inputs, and what there is to count about them. Raises `RowError` for bad rows."""
        return [{spec.name: _values(batch[column], spec) for spec, column in feeds} for feeds in self.feeds], {}

    def describe(self, tally: Tally) -> list[list[dict[str, Any]]]:
        """For each model, JSON on each input: for the summary and, with an empty tally, for a dry run."""
        return [[{"input": spec.name, "column": column} for spec, column in feeds] for feeds in self.feeds]

    def warnings(self, tally: Tally) -> list[str]:
        return []


def bind(job: Job, models: Sequence[Model], dataset: DataSet) -> Binding:
    tensors = [field.name for field in dataset.schema if pa.types.is_nested(field.type)]

    def column_for(model: Model, spec: TensorSpec) -> str:
        candidates = [model.spec.input[spec.name]] if spec.name in model.spec.input else tensors
        if len(candidates) != 1:
            raise JobRefused(f"say which column feeds {spec.name!r} with --input")
        return candidates[0]

    return Binding([[(spec, column_for(model, spec)) for spec in model.inputs] for model in models])


def _values(column: pa.Array, spec: TensorSpec) -> Any:
    if pa.types.is_struct(column.type):
        values = np.stack([np.asarray(Image.open(io.BytesIO(raw))) for raw in column.field("bytes").to_pylist()])
    else:
        values = column.flatten().to_numpy()
    values = values.reshape(len(column), *spec.shape)
    if values.dtype == spec.dtype:
        return values
    return spec.quantize(values)[0] if spec.quantization else values.astype(spec.dtype)
