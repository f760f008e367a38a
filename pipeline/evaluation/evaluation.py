"""What is computed from the models' outputs: for each batch on a worker, and at the end on the driver."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter import Interpreter
from pipeline.data.binding import Arrays
from pipeline.data.dataset import DataSet
from pipeline.data.tensor_columns import tensor_column
from pipeline.job.spec import Job
from pipeline.models import Model
from pipeline.tally import Tally


@dataclass(frozen=True)
class Conclusion:
    model_metrics: list[dict[str, Any]]
    """For each model."""
    sections: dict[str, Any]
    """Further keys of `summary.json`, such as `comparisons`."""
    tables: dict[str, pa.Table] = field(default_factory=dict)
    """Further files of the output folder, by name."""


@dataclass(frozen=True)
class Evaluation:
    """Made by the driver, which refuses what cannot be measured, and pickled to the workers."""

    job: Job
    models: Sequence[Model]

    @property
    def columns(self) -> list[str]:
        return [self.job.label] if self.job.label else []

    def captures(self, model: int) -> list[str]:
        """The inner tensors that the interpreter of that model must return."""
        return self.job.capture

    def evaluate(
        self,
        batch: pa.RecordBatch,
        rows: np.ndarray,
        interpreters: Sequence[Interpreter],
        inputs: Sequence[Arrays],
        outputs: Sequence[Arrays],
    ) -> tuple[dict[str, pa.Array], Tally]:
        """Result columns and a tally for the data set's `rows`. Raises `RowError` for bad rows of the batch."""
        specs = self.models[0].outputs
        real = [outputs[0][spec.name] if self.job.raw else spec.dequantize(outputs[0][spec.name]) for spec in specs]
        names = ["output"] if len(specs) == 1 else [f"output_{spec.name}" for spec in specs]
        columns = dict(zip(names, map(tensor_column, specs, real)))
        if not self.job.label:
            return columns, {}
        labels = batch[self.job.label].to_numpy()
        ranking = np.argsort(-real[0].reshape(len(labels), -1).astype(float), axis=1, kind="stable")[:, :5]
        hits = ranking == labels[:, None]
        columns |= {"label": pa.array(labels), "prediction": pa.array(ranking[:, 0]), "correct": pa.array(hits[:, 0])}
        return columns, {"rows": len(labels), "top1": int(hits[:, 0].sum()), "top5": int(hits.sum())}

    def conclude(self, tally: Tally) -> Conclusion:
        metrics: dict[str, Any] = {key: tally[key] / tally["rows"] for key in ("top1", "top5") if key in tally}
        return Conclusion([metrics], {"comparisons": []})


def plan_evaluation(job: Job, models: Sequence[Model], dataset: DataSet) -> Evaluation:
    return Evaluation(job, models)
