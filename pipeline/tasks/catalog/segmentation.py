"""One class for each pixel."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array, Shape
from pipeline.data.arrow.columns import arrays_of, holds_encoded
from pipeline.data.forms import Misfit
from pipeline.data.transforms.base import Placement
from pipeline.data.transforms.chain import Chain
from pipeline.data.transforms.interpolation import resized
from pipeline.errors import JobRefused
from pipeline.labels.class_indices import ClassReader, is_one_hot
from pipeline.labels.class_names import ClassNames
from pipeline.labels.mask_colours import WHITE, without_colours
from pipeline.metrics.classes import ClassStatistics
from pipeline.metrics.confusion import CELLS, Confusion, count_cells
from pipeline.metrics.intervals import ratio
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.sketch import Sketch
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.metrics.whole_set import SetStatistics
from pipeline.predictors.heads import Head, one_value_head
from pipeline.predictors.masks import (
    IGNORED,
    Mask,
    MaskOutput,
    Masks,
    draw_classes,
    draw_stored_mask,
    narrowed,
    runs_of,
)
from pipeline.predictors.predictor import Participant, Predicted
from pipeline.results.layout import CLASSES, CONFUSION
from pipeline.runners.outputs import Output
from pipeline.tasks.object_setup import meant_task
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import NEEDS_THRESHOLD, TaskSetup, class_axis, is_map, shapes_fit
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import by_row, squeezed

_REMEDY = "store masks at their pictures' size or at the output's, with one class number for each pixel"
_PIXEL_ACCURACY = Metric("pixel_accuracy", "pixel accuracy", "rate")
_MEAN_IOU = Metric("mean_iou", "mean IoU", "rate", interval="bootstrap", headline=True)
_METRICS = (
    _PIXEL_ACCURACY,
    _MEAN_IOU,
    Metric("row_accuracy", "pixel accuracy by image", "rate", interval="student", column="pixel_accuracy"),
    _MEAN_IOU.agreement,
    _PIXEL_ACCURACY.agreement,
)


@dataclass(frozen=True)
class MaskScorer(Scorer[list[Mask], list[Array]]):
    predictor: Masks
    chains: Sequence[Chain]
    """The transforms of each participant's picture, which its mask has to follow."""
    classes: ClassReader
    ignore: int | None
    white_is_one: bool
    at_label_size: bool

    def truth(self, records: pa.RecordBatch, baseline: Predicted[list[Mask]]) -> list[Array]:
        return self.read_masks(records) if self.label else list(map(_as_labels, baseline.prediction))

    def read_masks(self, records: pa.RecordBatch) -> list[Array]:
        """Classes, in the shape in which they are stored."""
        is_picture = holds_encoded(records[self.label].type)
        return by_row(lambda mask: self._classes_in(mask, is_picture), arrays_of(records, self.label))

    def _classes_in(self, mask: Array, is_picture: bool) -> Array:
        count = self.classes.count
        output = self.predictor.outputs[0]
        mask = without_colours(mask, count or WHITE) if is_picture else mask
        try:
            if output.head.kind == "scores" and mask.squeeze().ndim > 1 + is_picture:
                one_hot = output.scores(mask)
                if one_hot.shape[-1] == count and (one_hot.ndim > 2 or is_one_hot(one_hot).all()):
                    return np.asarray(self.classes.of_one_hot(one_hot[None])[0])
            [numbers], lengths = runs_of(mask)
            if self.white_is_one and (numbers == WHITE).any() and not (numbers == 1).any():
                numbers = np.where(numbers == WHITE, 1, numbers)
            ignored = numbers[None] == (np.nan if self.ignore is None else self.ignore)
            classes = np.where(ignored, IGNORED, self.classes.of_numbers(numbers[None], ignored))
            return narrowed(classes).repeat(lengths).reshape(mask.shape).squeeze()
        except RowError as error:
            raise ValueError(error.reasons[0]) from None

    def score(self, predicted: Predicted[list[Mask]], truth: list[Array]) -> Scores:
        return self.score_masks(predicted.prediction, truth, predicted.index)

    def score_masks(self, masks: list[Mask], truth: list[Array], participant: int) -> Scores:
        # A row at a time: one image is work enough for numpy, and a batch of them in int64 would be large.
        cells = by_row(partial(self._cells, self.chains[participant]), masks, truth)
        accuracy = np.array([ratio(int(n[labels == guesses].sum()), int(n.sum())) for labels, guesses, n in cells])
        stored = {
            "pixel_accuracy": pa.array(accuracy, mask=np.isnan(accuracy)),
            "confusion": pa.array([list(zip(*(part.tolist() for part in row))) for row in cells], CELLS),
        }
        return Scores(stored, error=1 - accuracy)

    def _cells(self, chain: Chain, mask: Mask, labels: Array) -> tuple[Array, Array, Array]:
        predictions = mask.classes
        if labels.ndim == 2 and self.at_label_size and mask.lies_on_picture:
            predictions = mask.on_picture(*labels.shape, smooth=True)
        elif labels.ndim == predictions.ndim == 2:
            labels = _moved(labels, chain, predictions.shape, mask.placement)
        if squeezed(labels.shape) not in (squeezed(predictions.shape), squeezed((predictions.size,))):
            raise ValueError(
                f"the mask has the shape {list(labels.shape)}, and the prediction {list(predictions.shape)}; {_REMEDY}"
            )
        (labelled, predicted), lengths = runs_of(labels, predictions)
        counted = (labelled != IGNORED) & (predicted != IGNORED)
        return count_cells(labelled[counted], predicted[counted], lengths[counted])

    def draw(self, truth: list[Array], models: Sequence[Predicted[list[Mask]]], position: int) -> Sequence[Sketch]:
        labels = draw_classes(truth[position]) if truth[position].ndim == 2 else Sketch()
        return [labels, *(self.predictor.draw(model, position) for model in models)]


def _as_labels(mask: Mask) -> Array:
    """The baseline's prediction, on a grid over the picture with about as many pixels as it gives."""
    if not mask.lies_on_picture:
        return mask.classes
    at = mask.placement
    shares = at.picture[0] * at.scale_y / at.height, at.picture[1] * at.scale_x / at.width
    height, width = (max(1, round(side * share)) for side, share in zip(mask.classes.shape, shares))
    return mask.on_picture(height, width, smooth=True)


def _moved(labels: Array, chain: Chain, shape: Shape, at: Placement) -> Array:
    """Moves the mask as its picture was moved, and then to the output's size, always to the nearest pixel."""
    is_padded_or_cut = labels.shape == at.picture and (at.top or at.left)
    if labels.shape != shape or is_padded_or_cut:
        with suppress(Misfit):  # it is then turned down for its shape
            labels = chain.move_mask(labels, IGNORED)
    if labels.shape == (at.height, at.width):
        labels = resized(labels[None, ..., None], shape[0], shape[1], "nearest")[0, ..., 0]
    return labels


class MaskTotals(Totals):
    def __init__(self, names: ClassNames) -> None:
        self.names = names
        self.confusion = Confusion()

    def figures(self) -> Figures:
        return {"pixel_accuracy": self.confusion.share_right(), "mean_iou": self.confusion.means(["iou"])[0]}

    def sanity_failure(self, figures: Figures) -> str | None:
        if len({label for label, _ in self.confusion.cells()}) == 1:
            return "is measured on masks that hold only one class"
        return self.confusion.sanity_failure("pixels")

    def tables(self, statistics: SetStatistics | None) -> dict[str, pa.Table]:
        return {CLASSES: self.confusion.class_table(self.names.by_index), CONFUSION: self.confusion.cell_table()}


def _recognize(setup: TaskSetup) -> str | None:
    if not setup.label:
        return _why_masks(setup)
    sample = setup.sample
    output = setup.labelled_output
    if not (sample.shape and output.shape and sample.is_whole) or setup.has_photographs_for_labels:
        return None
    if not shapes_fit(sample.shape, output.shape):
        fits = len(output.shape) > 1  # a mask of another size is still a mask, and its rows will say so
    elif len(output.shape) == 1:
        fits = output.is_decision
    else:
        fits = setup.decides(output) or sample.is_one_hot or setup.has_pictures_for_labels
    return "the labels are masks" if fits else None


def _why_masks(setup: TaskSetup) -> str | None:
    """Each model must give one map and nothing else, and one of them must be known to give classes."""
    outputs = [list(participant.outputs.values()) for participant in setup.participants]
    if setup.has_steps or not all(len(model_outputs) == 1 and is_map(model_outputs[0]) for model_outputs in outputs):
        return None
    for (output,) in outputs:
        if output.is_decision or (output.last_op == "SOFTMAX" and len(output.shape) == 3):
            return f"the output {output.name!r} has a class, or a softmax, for each pixel"
        if output.metadata.labels and meant_task(setup) is None:
            return f"the output {output.name!r} is a map, and the metadata names its classes"
    has_scores = len(outputs[0][0].shape) == 3
    return "--labels-file is given, and the output is a map" if setup.options.labels_file and has_scores else None


def _plan(setup: TaskSetup) -> Parts:
    options = setup.options
    if setup.label and setup.sample.is_text:
        raise JobRefused(f"segmentation cannot measure {setup.describe_labels()}")
    first = setup.labelled_output if setup.label else setup.choose_output("is the mask", is_map)
    outputs = [_mask_output(setup, participant, first) for participant in setup.participants]
    count = next((output.head.classes for output in outputs if output.head.classes), None)
    classes = setup.class_reader(count, first)
    has_two_axes = len(first.shape) - (outputs[0].head.kind == "scores") == 2
    smooth = options.mask_resolution == "label"
    predictor = Masks(first.name, outputs, classes.names, count, smooth, is_map=has_two_axes)
    chains = [setup.picture_feed(participant).chain for participant in setup.participants]
    white_is_one = bool(setup.label) and count == 2 and _is_white_one(setup)
    at_label_size = smooth or not setup.label
    scorer = MaskScorer(setup.label, predictor, chains, classes, options.ignore_label, white_is_one, at_label_size)
    metrics = MetricSet(_METRICS, partial(MaskTotals, classes.names), ClassStatistics)
    return Parts(predictor, scorer, metrics, {"classes": count})


def _is_white_one(setup: TaskSetup) -> bool:
    """Whether masks of two classes hold 0 and 255."""
    values = set(np.unique(setup.sample.values).tolist())
    ignores_white = setup.options.ignore_label == WHITE
    if not values <= {0, WHITE} or (ignores_white and WHITE not in values):
        return False
    if ignores_white:
        raise JobRefused(
            "the masks hold only 0 and 255, so --ignore-label 255 would leave out every pixel of class 1; "
            "without it, 255 is read as class 1"
        )
    if WHITE in values:
        setup.choices.add("255 in a mask", "class 1", "the masks hold only 0 and 255", announce=True)
    return True


def _mask_output(setup: TaskSetup, participant: Participant, first: Output) -> MaskOutput:
    key = setup.counterpart(participant, first, "mask", is_map)
    output = participant.outputs[key]
    head = one_value_head(output, setup.options.threshold)
    if (axis := _axis_of_classes(setup, participant, output, head)) is not None:
        head = Head("scores", output.shape[axis])
    if head is None:
        raise JobRefused(f"the output {key!r} has one value for each pixel, and {NEEDS_THRESHOLD}")
    where = "" if axis is None else f", along its {'first' if axis == 0 else 'last'} axis"
    setup.choices.add(
        f"class of a pixel of {participant.name}", f"{head}{where}", "the output's shape and last operator"
    )
    planned = MaskOutput(key, head, classes_first=axis == 0)
    if setup.label and setup.sample.values.size:
        _require_fit(setup, participant, planned, output.shape)
    return planned


def _axis_of_classes(setup: TaskSetup, participant: Participant, output: Output, head: Head | None) -> int | None:
    shape = output.shape
    if not output.is_discrete:
        if setup.label and (axis := class_axis(shape, setup.sample)) is not None:
            return axis
        if len(shape) == 3:
            return _axis_beside_the_picture(setup, participant, shape)
    has_one_hot_labels = setup.label and setup.sample.is_one_hot
    return -1 if head is None and len(shape) > 1 and shape[-1] > 0 and has_one_hot_labels else None


def _axis_beside_the_picture(setup: TaskSetup, participant: Participant, shape: Shape) -> int:
    """The one without which the output has most nearly the input's proportions; else the shorter of first and last."""
    picture = setup.picture_feed(participant).form.picture()
    aspect = picture.height / picture.width if picture and min(picture.height, picture.width) > 0 else 1

    def unlikeliness(axis: int) -> tuple[bool, float, int]:
        height, width = shape[1:] if axis == 0 else shape[:2]
        return shape[axis] < 0, round(abs(math.log(abs(height / width) / aspect)), 1), shape[axis]

    return min((-1, 0), key=unlikeliness)


def _require_fit(setup: TaskSetup, participant: Participant, output: MaskOutput, shape: Shape) -> None:
    feed = setup.picture_feed(participant)
    picture = feed.form.picture()
    given = setup.sample.shape[:2] if setup.has_pictures_for_labels else setup.sample.shape
    grid = shape if output.head.kind != "scores" else shape[1:] if output.classes_first else shape[:-1]
    has_input_size = picture and given == (picture.height, picture.width)
    can_move = len(given) == len(grid) == 2 and (
        feed.chain.geometry or setup.options.mask_resolution == "label" or has_input_size
    )
    has_free_size = -1 in grid and len(grid) == len(given)
    if not (can_move or has_free_size or shapes_fit(given, grid) or shapes_fit(given, shape)):
        raise JobRefused(f"the masks do not fit: {setup.describe_labels()}; {_REMEDY}")


register(
    Task(
        "segmentation",
        _plan,
        MetricSet(_METRICS, statistics=ClassStatistics),
        keys=["label_output", "labels_file", "label_offset", "ignore_label", "threshold", "mask_resolution"],
        recognize=_recognize,
        suits=lambda setup: bool(setup.outputs_that(is_map) and setup.takes_pictures),
        compares_predictions=True,
        presentation=Presentation(
            "pixels",
            ("Least accurate images", "share wrong"),
            ["iou", "precision", "recall"],
            row_score="pixel_accuracy",
            drawn_column="mask",
            redraw=draw_stored_mask,
        ),
    )
)
