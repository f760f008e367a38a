"""One class for each pixel."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.columns import arrays_of
from pipeline.evaluation.heads import Head
from pipeline.evaluation.rows import Rows, moments, squeezed, worst_rows
from pipeline.evaluation.statistics import mean_with_interval, ratio
from pipeline.evaluation.tasks.base import Judgement, Task, verdict_on_loss
from pipeline.evaluation.tasks.confusion import Confusion, class_tables, confusion_tally
from pipeline.evaluation.tasks.labels import Classes
from pipeline.evaluation.tasks.masks import MaskGeometry
from pipeline.tally import Tally, add_into


@dataclass(frozen=True)
class Segmentation(Task):
    name = "segmentation"
    head: Head
    classes: Classes
    classes_first: bool
    ignore: int | None
    geometry: MaskGeometry

    def truth(self, batch: pa.RecordBatch) -> Rows:
        return arrays_of(batch, self.column)

    def judge(self, rows: Array, values: Rows, truth: Rows) -> Judgement:
        accuracy, confusion, faults = np.full(len(rows), np.nan), Tally(), {}
        # A row at a time: one image is work enough for numpy, and a batch of them in int64 would be large.
        for at, (output, mask) in enumerate(zip(values, truth)):
            try:
                labels, predictions = self._counted_pixels(output, mask)
            except RowError as error:
                faults[at] = error.reasons[0]
                continue
            accuracy[at] = ratio(int(np.count_nonzero(labels == predictions)), labels.size)
            add_into(confusion, confusion_tally(labels, predictions))
        if faults:
            raise RowError(faults)
        counted = ~np.isnan(accuracy)
        tally = {
            "confusion": confusion,
            "rows": moments(accuracy[counted]),
            "worst": worst_rows(rows, 1 - accuracy, accuracy < 1),
        }
        return Judgement({"pixel_accuracy": pa.array(accuracy, mask=~counted)}, tally, accuracy, counted)

    def _counted_pixels(self, output: Array, mask: Array) -> tuple[Array, Array]:
        """Labels and predictions. Raises `RowError` for row 0."""
        scores = output[..., None] if self.head.kind != "scores" else output.squeeze()
        scores = np.moveaxis(scores, 0, -1) if self.classes_first else scores
        predictions = self.head.predict(scores)
        shape = squeezed(predictions.shape)
        if squeezed(mask.shape) != shape:
            mask = self.geometry.applied(mask)
        if squeezed(mask.shape) in (shape, squeezed((math.prod(shape),))):
            ignored = mask.reshape(1, -1) == (np.nan if self.ignore is None else self.ignore)
            labels = self.classes.of_numbers(mask.reshape(1, -1), ignored)
            return labels[~ignored], predictions.reshape(1, -1)[~ignored]
        if self.head.kind == "scores" and squeezed(mask.shape) == squeezed(output.shape):
            one_hot = np.moveaxis(mask.squeeze(), 0, -1) if self.classes_first else mask.squeeze()
            return self.classes.of_one_hot(one_hot[None]).reshape(-1), predictions.reshape(-1)
        reason = f"the mask has the shape {list(mask.shape)}, and the prediction {list(shape)}"
        raise RowError({0: f"{reason}; store masks at the output's size, with one class number for each pixel"})

    def metrics(self, tally: Tally) -> dict[str, float]:
        confusion = Confusion(tally)
        return {
            "pixel_accuracy": ratio(confusion.hits(), confusion.total),
            "mean_iou": confusion.means(["iou"])[0],
            **mean_with_interval("row_accuracy", tally.get("rows", {})),
        }

    def contrast(
        self, baseline: Mapping[str, float], candidate: Mapping[str, float], paired: Tally
    ) -> dict[str, float]:
        drops = {f"{key}_drop": baseline[key] - candidate[key] for key in ("pixel_accuracy", "mean_iou")}
        return drops | mean_with_interval("row_accuracy_drop", paired)

    def verdict(self, contrast: Mapping[str, float]) -> str:
        return verdict_on_loss(contrast["row_accuracy_drop_low"], contrast["row_accuracy_drop_high"])

    def describe(self, tallies: Mapping[str, Tally]) -> dict[str, Any]:
        return {"classes": self.classes.count}

    def tables(self, tallies: Mapping[str, Tally]) -> dict[str, pa.Table]:
        return class_tables(tallies, self.classes.names)
