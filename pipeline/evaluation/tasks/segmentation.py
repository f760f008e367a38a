"""One class for each pixel."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.columns import arrays_of
from pipeline.data.forms import Misfit
from pipeline.data.transforms.chain import Chain
from pipeline.errors import JobRefused
from pipeline.evaluation.class_tables import class_tables
from pipeline.evaluation.heads import Head
from pipeline.evaluation.labels import Classes
from pipeline.evaluation.rows import Rows, squeezed
from pipeline.evaluation.setup import NEEDS_THRESHOLD, LabelSample, TaskSetup, class_axis, could_fit, shapes_fit
from pipeline.evaluation.task import Predicted, Task, task
from pipeline.measures.accumulators import Columns, Record, Worst
from pipeline.measures.confusion import CELLS, Confusion, count_cells
from pipeline.measures.metrics import Metric
from pipeline.measures.statistics import ratio

_REMEDY = "store masks at the output's size, with one class number for each pixel"


class _Tally(Record):
    def __init__(self) -> None:
        self.confusion, self.worst = Confusion(), Worst("_share_wrong", "_wrong")


@task("segmentation")
@dataclass(frozen=True)
class Segmentation(Task):
    declared = (
        Metric("pixel_accuracy", "pixel accuracy", "rate"),
        Metric("mean_iou", "mean IoU", "rate"),
        Metric(
            "row_accuracy",
            "pixel accuracy by image",
            "rate",
            interval="student",
            column="pixel_accuracy",
            headline=True,
        ),
    )
    keys = ("label_output", "labels_file", "label_offset", "ignore_label", "threshold")
    counts = "pixels"
    worst_rows = ("Least accurate images", "share wrong")

    head: Head
    classes: Classes
    classes_first: bool
    ignore: int | None
    chain: Chain

    @classmethod
    def fits(cls, setup: TaskSetup) -> bool:
        sample, shape = setup.sample, setup.shape
        if not (sample.shape and shape and sample.is_whole):
            return False
        if not shapes_fit(sample.shape, shape):
            return len(shape) > 1  # a mask of another size is still a mask, and its rows will say so
        return setup.output.is_decision if len(shape) == 1 else setup.decides or sample.is_one_hot

    @classmethod
    def plan(cls, setup: TaskSetup) -> Self:
        output, sample, shape, chain = setup.output, setup.sample, setup.shape, setup.binding.picture_feed(0).chain
        if sample.is_text:
            raise JobRefused(f"segmentation cannot measure {setup}")
        if sample.values.size and not could_fit(output, sample):
            sample = LabelSample(_moved(chain, sample.values[0])[None])
        head, axis = (
            output.one_unit_head(setup.options.threshold),
            None if output.is_discrete else class_axis(shape, sample),
        )
        if axis is None and head is None and len(shape) > 1 and shape[-1] > 0 and sample.is_one_hot:
            axis = -1
        if axis is not None:
            head = Head("scores", shape[axis])
        elif not (shapes_fit(sample.shape, shape) or (-1 in shape and len(shape) == len(sample.shape))):
            raise JobRefused(f"the masks do not fit: {setup}; {_REMEDY}")
        if head is None:
            raise JobRefused(f"the output {output.spec.name!r} has one value for each pixel, and {NEEDS_THRESHOLD}")
        return cls(
            output.spec.name,
            setup.column,
            head,
            setup.classes(head.classes),
            axis == 0,
            setup.options.ignore_label,
            chain,
        )

    def truth(self, records: pa.RecordBatch) -> Rows:
        return arrays_of(records, self.column)

    def score(self, predicted: Predicted, truth: Rows) -> Columns:
        accuracy, cells, faults = np.full(len(truth), np.nan), [], {}
        # A row at a time: one image is work enough for numpy, and a batch of them in int64 would be large.
        for at, (output, mask) in enumerate(zip(predicted.outputs[self.output], truth)):
            try:
                labels, predictions = self._counted_pixels(output, mask)
            except RowError as error:
                faults[at] = error.reasons[0]
                continue
            accuracy[at] = ratio(int(np.count_nonzero(labels == predictions)), labels.size)
            cells.append(list(zip(*count_cells(labels, predictions))))
        if faults:
            raise RowError(faults)
        hidden = {"_cells": pa.array(cells, CELLS), "_share_wrong": 1 - accuracy, "_wrong": accuracy < 1}
        return {"pixel_accuracy": pa.array(accuracy, mask=np.isnan(accuracy)), **hidden}

    def _counted_pixels(self, output: Array, mask: Array) -> tuple[Array, Array]:
        """Labels and predictions. Raises `RowError` for row 0."""
        scores = output[..., None] if self.head.kind != "scores" else output.squeeze()
        scores = np.moveaxis(scores, 0, -1) if self.classes_first else scores
        predictions = self.head.predict(scores)
        shape = squeezed(predictions.shape)
        if squeezed(mask.shape) != shape:
            mask = _moved(self.chain, mask)
        if squeezed(mask.shape) in (shape, squeezed((math.prod(shape),))):
            ignored = mask.reshape(1, -1) == (np.nan if self.ignore is None else self.ignore)
            labels = self.classes.of_numbers(mask.reshape(1, -1), ignored)
            return labels[~ignored], predictions.reshape(1, -1)[~ignored]
        if self.head.kind == "scores" and squeezed(mask.shape) == squeezed(output.shape):
            one_hot = np.moveaxis(mask.squeeze(), 0, -1) if self.classes_first else mask.squeeze()
            return self.classes.of_one_hot(one_hot[None]).reshape(-1), predictions.reshape(-1)
        reason = f"the mask has the shape {list(mask.shape)}, and the prediction {list(shape)}"
        raise RowError({0: f"{reason}; {_REMEDY}"})

    def start(self) -> _Tally:
        return _Tally()

    def measure(self, tally: _Tally) -> dict[str, float]:
        return {"pixel_accuracy": tally.confusion.share_right(), "mean_iou": tally.confusion.means(["iou"])[0]}

    def describe(self, tallies: Mapping[str, _Tally]) -> dict[str, Any]:
        return {"classes": self.classes.count}

    def tables(self, tallies: Mapping[str, _Tally]) -> dict[str, pa.Table]:
        return class_tables(tallies, self.classes.names)


def _moved(chain: Chain, mask: Array) -> Array:
    """What cannot be moved as its picture was stays as it is, and is then turned down for its shape."""
    with suppress(Misfit):
        return chain.move_mask(mask.squeeze()) if mask.squeeze().ndim == 2 and mask.dtype.kind in "biuf" else mask
    return mask
