"""A class for each pixel."""

import base64
import io
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.transforms.base import Placement
from pipeline.data.transforms.interpolation import neighbours
from pipeline.labels.class_names import ClassNames
from pipeline.labels.mask_colours import PALETTE, WHITE
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.sketch import Sketch
from pipeline.predictors.classes import count_of_each
from pipeline.predictors.heads import Head
from pipeline.predictors.predictor import ModelOutputs, Participant, Predicted, Predictor

IGNORED = -2
"""Stands in place of a class, for a pixel that the model did not see or that the labels leave out."""
_SKETCH_SIDE = 160


def narrowed(classes: Array) -> Array:
    """The classes as int16 if they fit, since a mask has many pixels."""
    short = classes.astype(np.int16)
    return short if (short == classes).all() else classes


def runs_of(*masks: Array) -> tuple[list[Array], Array]:
    """Splits masks of one size into runs of pixels in which none of them changes.

    Returns each mask's value in every run, and the lengths of the runs. Real masks have far fewer runs than pixels.
    """
    lines = [mask.ravel() for mask in masks]
    is_start = np.ones(lines[0].size, bool)
    is_start[1:] = reduce(np.logical_or, (line[1:] != line[:-1] for line in lines))
    starts = np.flatnonzero(is_start)
    return [line[starts] for line in lines], np.diff(starts, append=is_start.size)


@dataclass(frozen=True)
class MaskOutput:
    """How one model's output names a class for each pixel."""

    key: str
    head: Head
    classes_first: bool

    def scores(self, output: Array) -> Array:
        """The output's scores, with the classes on the last axis."""
        if self.head.kind != "scores":
            return output.squeeze()[..., None]
        return np.moveaxis(output.squeeze(), 0, -1) if self.classes_first else output.squeeze()


class Mask(NamedTuple):
    """One row's prediction."""

    head: Head
    scores: Array
    classes: Array
    """The class of each pixel, at the output's own size."""
    placement: Placement

    @property
    def lies_on_picture(self) -> bool:
        return self.classes.ndim == 2 and all(self.placement.picture)

    def on_picture(self, height: int, width: int, *, smooth: bool) -> Array:
        """The classes on a grid that covers the picture. With `smooth`, scores are interpolated before they decide."""
        at = self.placement
        down = (
            ((np.arange(height) + 0.5) * at.picture[0] / height * at.scale_y + at.top) * len(self.classes) / at.height
        )
        across = (np.arange(width) + 0.5) * at.picture[1] / width * at.scale_x + at.left
        across = across * self.classes.shape[1] / at.width
        axes = list(zip((down, across), self.classes.shape))
        lines, columns = (np.clip(places, 0, size - 1).astype(int) for places, size in axes)
        classes: Array = self.classes.take(columns, axis=1)[lines]
        if smooth and self.head.kind != "index":
            self._smooth_borders(classes, down - 0.5, across - 0.5)
        lines_seen, columns_seen = ((places >= 0) & (places < size) for places, size in axes)
        classes[~lines_seen] = IGNORED
        classes[:, ~columns_seen] = IGNORED
        return classes

    def _smooth_borders(self, classes: Array, down: Array, across: Array) -> None:
        """Lets bilinear scores decide the `classes` that lie between pixels of different classes.

        A class that wins at all four pixels around a place also wins between them, so most places need no scores.
        """
        above, below, y = neighbours(down, len(self.classes))
        left, right, x = neighbours(across, self.classes.shape[1])
        on_left, on_right = self.classes.take(left, axis=1), self.classes.take(right, axis=1)
        changes_across = on_left != on_right
        is_border = changes_across[above] | changes_across[below] | (on_left[above] != on_left[below])
        lines, columns = np.divmod(np.flatnonzero(is_border), len(across))
        blends = []
        for neighbour_lines in (above[lines], below[lines]):
            first = self.scores[neighbour_lines, left[columns]].astype(np.float32)
            second = self.scores[neighbour_lines, right[columns]].astype(np.float32)
            blends.append(first + (second - first) * x[columns, None])
        classes[lines, columns] = self.head.predict(blends[0] + (blends[1] - blends[0]) * y[lines, None])


@dataclass(frozen=True)
class Masks(Predictor[list[Mask]]):
    outputs: Sequence[MaskOutput]
    """The output of each participant."""
    names: ClassNames
    class_count: int | None
    smooth: bool
    is_map: bool
    """Whether the output has a height and a width. A class for each token makes no picture."""

    counted = "pixels"

    def decode(self, outputs: ModelOutputs) -> list[Mask]:
        output = self.outputs[outputs.participant.index]
        scores = map(output.scores, outputs.values[output.key])
        return [
            Mask(output.head, row, narrowed(output.head.predict(row)), placement)
            for row, placement in zip(scores, outputs.placements)
        ]

    def columns(self, prediction: list[Mask]) -> Columns:
        if self.is_map:
            return {"mask": pa.array(map(self._png, prediction), pa.binary())}
        return {"prediction": pa.array([mask.classes.ravel() for mask in prediction], pa.list_(pa.int64()))}

    def _png(self, mask: Mask) -> bytes:
        """The mask as a PNG whose values are the classes. The largest value, 255 or 65,535, stands for no class."""
        classes = mask.on_picture(*mask.placement.picture, smooth=self.smooth) if mask.lies_on_picture else mask.classes
        kind = np.uint8 if (self.class_count or int(classes.max(initial=0)) + 1) <= WHITE else np.uint16
        return _encoded(np.atleast_2d(np.maximum(classes, -1).astype(kind)), PALETTE)

    def count_classes(self, prediction: list[Mask]) -> Mapping[int, int]:
        counts = Counter[int]()
        for mask in prediction:
            counts.update(count_of_each(mask.classes))
        return counts

    def class_names(self, participant: Participant) -> Mapping[int, str]:
        return self.names.by_index

    def draw(self, predicted: Predicted[list[Mask]], position: int) -> Sketch:
        if not predicted.prediction[position].lies_on_picture:
            return {}
        return draw_stored_mask(predicted.columns, position)


def draw_stored_mask(columns: Columns, position: int) -> Sketch:
    from PIL import Image

    if not (content := columns["mask"][position].as_py()):
        return {}
    classes = np.asarray(Image.open(io.BytesIO(content)))
    return draw_classes(np.where(classes == np.iinfo(classes.dtype).max, 0, classes)) | {"size": classes.shape}


def draw_classes(classes: Array) -> Sketch:
    """A small PNG in which class 0 and the ignored pixels are clear."""
    step = max(1.0, max(classes.shape) / _SKETCH_SIDE)
    lines, columns = (np.arange(min(step, size) / 2, size, step).astype(int) for size in classes.shape)
    small = np.maximum(classes[lines][:, columns], 0).astype(np.uint8)  # further classes repeat the colours
    brighter = np.minimum(PALETTE[: int(small.max()) + 1].astype(int) * 7 // 4, 255).astype(np.uint8)
    return {"mask": base64.b64encode(_encoded(small, brighter, transparency=0)).decode()}


def _encoded(classes: Array, palette: Array, **options: int) -> bytes:
    """A PNG. Compressing only runs of equal pixels is quick, and suits masks."""
    from PIL import Image

    image = Image.fromarray(classes)
    if classes.dtype == np.uint8:
        image.putpalette(palette.tobytes())
    image.save(content := io.BytesIO(), "PNG", compress_type=zlib.Z_RLE, **options)
    return content.getvalue()
