"""One class for each pixel."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array
from pipeline.data.arrow.columns import arrays_of, holds_encoded
from pipeline.data.forms import Misfit
from pipeline.data.transforms.base import Placement
from pipeline.data.transforms.chain import Chain
from pipeline.data.transforms.interpolation import resized
from pipeline.errors import JobRefused
from pipeline.evaluation import masks
from pipeline.evaluation.class_tables import class_tables
from pipeline.evaluation.heads import Head, Output
from pipeline.evaluation.labels import Classes, is_one_hot
from pipeline.evaluation.masks import IGNORED, WHITE, MaskOutput
from pipeline.evaluation.rows import by_row, lazily, sample_shape, squeezed
from pipeline.evaluation.setup import NEEDS_THRESHOLD, TaskSetup, class_axis, shapes_fit
from pipeline.evaluation.task import Predicted, Task, task
from pipeline.measures.accumulators import Columns, Record, Worst
from pipeline.measures.class_pool import ClassPool
from pipeline.measures.confusion import CELLS, Confusion, count_cells
from pipeline.measures.metrics import Metric
from pipeline.measures.statistics import ratio

_REMEDY = "store masks at their pictures' size or at the output's, with one class number for each pixel"


class _Tally(Record):
    def __init__(self) -> None:
        self.confusion, self.worst = Confusion(), Worst("_error", "_wrong", sketches=("_truth_sketch", "_sketch"))


@task("segmentation")
@dataclass(frozen=True)
class Segmentation(Task):
    declared = (
        Metric("pixel_accuracy", "pixel accuracy", "rate"),
        Metric("mean_iou", "mean IoU", "rate", interval="bootstrap", headline=True),
        Metric("row_accuracy", "pixel accuracy by image", "rate", interval="student", column="pixel_accuracy"),
    )
    keys = ("label_output", "labels_file", "label_offset", "ignore_label", "threshold", "mask_resolution")
    counts, class_rates, pool = "pixels", ("iou", "precision", "recall"), ClassPool
    worst_rows, agreement, decodes = ("Least accurate images", "share wrong"), ("mean_iou", "pixel_accuracy"), True

    outputs: Sequence[MaskOutput]
    chains: Sequence[Chain]
    """These two for each model."""
    classes: Classes
    ignore: int | None
    white_is_one: bool
    at_label_size: bool

    @classmethod
    def fits(cls, setup: TaskSetup) -> bool:
        if not setup.column:
            return _are_unlike_masks(setup)
        sample, shape = setup.sample, setup.shape
        if not (sample.shape and shape and sample.is_whole):
            return False
        if not shapes_fit(sample.shape, shape):
            return len(shape) > 1  # a mask of another size is still a mask, and its rows will say so
        return (
            setup.output.is_decision
            if len(shape) == 1
            else setup.decides or sample.is_one_hot or setup.has_pictures_for_labels
        )

    @classmethod
    def plan(cls, setup: TaskSetup) -> Self:
        if setup.column and setup.sample.is_text:
            raise JobRefused(f"segmentation cannot measure {setup}")
        options, outputs = setup.options, [_mask_output(setup, index) for index in range(len(setup.predictors))]
        count = next((output.head.classes for output in outputs if output.head.classes), None)
        values = set(np.unique(setup.sample.values).tolist()) if setup.column and count == 2 else {1}
        white_is_one = values <= {0, WHITE} and (options.ignore_label != WHITE or WHITE in values)
        if white_is_one and options.ignore_label == WHITE:
            raise JobRefused(
                "the masks hold only 0 and 255, so --ignore-label 255 would leave out every pixel of class 1; "
                "without it, 255 is read as class 1"
            )
        if white_is_one and WHITE in values:
            setup.notes.append("the masks hold 0 and 255, which are read as the classes 0 and 1")
        chains = [setup.binding.picture_feed(each.model or 0).chain for each in setup.predictors]
        at_label_size = options.mask_resolution == "label" or not setup.column
        classes = setup.classes(count, setup.predictors[0].outputs[outputs[0].key])
        return cls(
            outputs[0].key, setup.column, outputs, chains, classes, options.ignore_label, white_is_one, at_label_size
        )

    def truth(self, records: pa.RecordBatch, placements: Callable[[], list[Placement]]) -> list[Array]:
        """Classes, in the shape in which they are stored."""
        is_picture = holds_encoded(records[self.column].type)
        return by_row(lambda mask: self._classes_in(mask, is_picture), arrays_of(records, self.column))

    def _classes_in(self, mask: Array, is_picture: bool) -> Array:
        count, first = self.classes.count, self.outputs[0]
        mask = masks.without_colours(mask, count or WHITE) if is_picture else mask
        try:
            if first.head.kind == "scores" and mask.squeeze().ndim > 1 + is_picture:
                one_hot = first.scores(mask)
                if one_hot.shape[-1] == count and (one_hot.ndim > 2 or is_one_hot(one_hot).all()):
                    return np.asarray(self.classes.of_one_hot(one_hot[None])[0])
            if self.white_is_one and (mask == WHITE).any() and not (mask == 1).any():
                mask = np.where(mask == WHITE, 1, mask)
            ignored = mask[None] == (np.nan if self.ignore is None else self.ignore)
            return np.where(ignored, IGNORED, self.classes.of_numbers(mask[None], ignored)).squeeze()
        except RowError as error:
            raise ValueError(error.reasons[0]) from None

    def as_truth(self, predicted: Predicted) -> list[Array]:
        """On a grid of about as many pixels as the baseline gives."""

        def classes(output: Array, at: Placement) -> Array:
            if (scores := self.outputs[0].scores(output)).ndim != 3 or not all(at.picture):
                return self.outputs[0].head.predict(scores)
            height, width = (
                max(1, round(side * size))
                for side, size in zip(
                    scores.shape, (at.picture[0] * at.scale_y / at.height, at.picture[1] * at.scale_x / at.width)
                )
            )
            return self.outputs[0].on_picture(output, at, height, width)

        return by_row(classes, predicted.outputs[self.outputs[0].key], predicted.placements())

    def truth_columns(self, truth: list[Array]) -> Columns:
        return {"_truth_sketch": lazily(lambda mask: masks.sketch(mask) if mask.ndim == 2 else {}, truth)}

    def score(self, predicted: Predicted, truth: list[Array]) -> Columns:
        index, placements = predicted.predictor, predicted.placements()
        outputs = predicted.outputs[self.outputs[index].key]
        # A row at a time: one image is work enough for numpy, and a batch of them in int64 would be large.
        cells = by_row(lambda *row: self._cells(index, *row), outputs, truth, placements)
        accuracy = np.array([ratio(int(n[labels == guesses].sum()), int(n.sum())) for labels, guesses, n in cells])
        return {
            "pixel_accuracy": pa.array(accuracy, mask=np.isnan(accuracy)),
            "confusion": pa.array([list(zip(*(part.tolist() for part in row))) for row in cells], CELLS),
            "_error": 1 - accuracy,
            "_wrong": accuracy < 1,
            "_sketch": lazily(lambda *row: self._sketch(index, *row), outputs, placements),
        }

    def _cells(self, index: int, output: Array, labels: Array, at: Placement) -> tuple[Array, Array, Array]:
        own = self.outputs[index]
        is_map = (scores := own.scores(output)).ndim == 3 and labels.ndim == 2
        if self.at_label_size and is_map and all(at.picture):
            predictions = own.on_picture(output, at, *labels.shape)
        else:
            predictions = own.head.predict(scores)
            labels = self._moved(index, labels, predictions.shape, at) if is_map else labels
        if squeezed(labels.shape) not in (squeezed(predictions.shape), squeezed((math.prod(predictions.shape),))):
            raise ValueError(
                f"the mask has the shape {list(labels.shape)}, and the prediction {list(predictions.shape)}; {_REMEDY}"
            )
        counted = (labels.ravel() != IGNORED) & (predictions.ravel() != IGNORED)
        return count_cells(labels.ravel()[counted], predictions.ravel()[counted])

    def _moved(self, index: int, labels: Array, shape: tuple[int, ...], at: Placement) -> Array:
        """As its picture was, and then to the output's size, always to the nearest pixel."""
        is_padded_or_cut = labels.shape == at.picture and (at.top or at.left)
        if labels.shape != shape or is_padded_or_cut:
            with suppress(Misfit):  # it is then turned down for its shape
                labels = self.chains[index].move_mask(labels, IGNORED)
        if labels.shape == (at.height, at.width):
            labels = resized(labels[None, ..., None], shape[0], shape[1], "nearest")[0, ..., 0]
        return labels

    def _sketch(self, index: int, output: Array, at: Placement) -> dict[str, Any]:
        if self.outputs[index].scores(output).ndim != 3 or not all(at.picture):
            return {}
        return {
            "size": at.picture,
            **masks.sketch(self.outputs[index].on_picture(output, at, *masks.sketch_size(*at.picture))),
        }

    def start(self) -> _Tally:
        return _Tally()

    def measure(self, tally: _Tally) -> dict[str, float]:
        return {"pixel_accuracy": tally.confusion.share_right(), "mean_iou": tally.confusion.means(["iou"])[0]}

    def doubt(self, tally: _Tally, figures: Mapping[str, float]) -> str | None:
        if len({label for label, _ in tally.confusion.cells()}) == 1:
            return "is measured on masks that hold only one class"
        return tally.confusion.doubt(self.counts)

    def describe(self, tallies: Mapping[str, _Tally]) -> dict[str, Any]:
        return {"classes": self.classes.count}

    def tables(self, tallies: Mapping[str, _Tally], pools: Mapping[str, Any]) -> dict[str, pa.Table]:
        return class_tables(tallies, self.classes.names)


def _maps(outputs: Mapping[str, Output]) -> list[str]:
    return [key for key, output in outputs.items() if output.is_numeric and len(sample_shape(output.spec)) in (2, 3)]


def _are_unlike_masks(setup: TaskSetup) -> bool:
    """Whether the models each give one map, and one of them is known to give classes, whose numbers are no amounts."""
    maps = [[each.outputs[key] for key in _maps(each.outputs)] for each in setup.predictors]
    is_one_each = len(maps) > 1 and all(len(own) == len(each.outputs) == 1 for own, each in zip(maps, setup.predictors))
    return is_one_each and any(own.is_decision or own.metadata.labels for (own,) in maps)


def _mask_output(setup: TaskSetup, index: int) -> MaskOutput:
    predictor, first = setup.predictors[index], setup.predictors[0]
    keys = (
        [setup.output.spec.name] if setup.column else [setup.options.label_output or "".join(_maps(first.outputs)[:1])]
    )
    keys = [key for key in keys if key in predictor.outputs] or _maps(predictor.outputs)
    if len(keys) != 1:
        raise JobRefused(
            f"cannot tell which output of {predictor.name} is its mask; give --label-output or --pair-output"
        )
    output = predictor.outputs[keys[0]]
    shape, head = sample_shape(output.spec), output.one_unit_head(setup.options.threshold)
    axis = class_axis(shape, setup.sample) if setup.column and not output.is_discrete else None
    if axis is None and not output.is_discrete and len(shape) == 3:
        axis = _axis_of_classes(setup, index, shape)
    if axis is None and head is None and len(shape) > 1 and shape[-1] > 0 and setup.column and setup.sample.is_one_hot:
        axis = -1
    if axis is not None:
        head = Head("scores", shape[axis])
    if head is None:
        raise JobRefused(f"the output {keys[0]!r} has one value for each pixel, and {NEEDS_THRESHOLD}")
    planned = MaskOutput(keys[0], head, axis == 0)
    if setup.column and setup.sample.values.size:
        _require_fit(setup, index, planned, shape)
    return planned


def _axis_of_classes(setup: TaskSetup, index: int, shape: tuple[int, ...]) -> int:
    """The one without which the output has most nearly the input's proportions; else the shorter of first and last."""
    picture = setup.binding.picture_feed(setup.predictors[index].model or 0).form.picture()
    aspect = picture.height / picture.width if picture and min(picture.height, picture.width) > 0 else 1
    maps = {-1: shape[:2], 0: shape[1:]}
    return min(
        maps,
        key=lambda axis: (
            shape[axis] < 0,
            round(abs(math.log(abs(maps[axis][0] / maps[axis][1]) / aspect)), 1),
            shape[axis],
        ),
    )


def _require_fit(setup: TaskSetup, index: int, output: MaskOutput, shape: tuple[int, ...]) -> None:
    feed, given = setup.binding.picture_feed(setup.predictors[index].model or 0), setup.sample.shape
    grid = shape if output.head.kind != "scores" else shape[1:] if output.classes_first else shape[:-1]
    given, picture = given[:2] if setup.has_pictures_for_labels else given, feed.form.picture()
    can_move = len(given) == len(grid) == 2 and (
        feed.chain.geometry
        or setup.options.mask_resolution == "label"
        or (picture and given == (picture.height, picture.width))
    )
    if not (
        can_move or shapes_fit(given, grid) or shapes_fit(given, shape) or (-1 in grid and len(grid) == len(given))
    ):
        raise JobRefused(f"the masks do not fit: {setup}; {_REMEDY}")
