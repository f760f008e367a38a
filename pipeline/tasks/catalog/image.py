"""A picture for each row, as from super-resolution, denoising or style transfer."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.columns import arrays_of
from pipeline.data.transforms.layout import with_channels
from pipeline.errors import JobRefused
from pipeline.metrics.accumulators import Columns, Moments
from pipeline.metrics.intervals import FEWEST_ROWS
from pipeline.metrics.metric import Figures, Metric
from pipeline.metrics.sketch import Sketch
from pipeline.metrics.totals import MetricSet, Totals
from pipeline.predictors.predictor import ModelOutputs, Participant, Predicted, Predictor
from pipeline.runners.outputs import Output
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tasks.setup import TaskSetup
from pipeline.tasks.task import Parts, Presentation, Task, register
from pipeline.tensors import by_row

_WHITE = 255
_MOST_DECIBELS = 100.0
"""The PSNR of a picture without any error. Its true PSNR is infinite, and so would be the mean."""
_WINDOW = 7
_SKETCH_SIDE = 256


class Picture(NamedTuple):
    """One row's prediction, as height, width and channels."""

    values: Array
    """The values as the model gives them."""
    pixels: Array
    """Bytes, as a screen would show them."""


@dataclass(frozen=True)
class PictureOutput:
    """How one model's output gives a picture. A pixel is `value * factor + offset`."""

    key: str
    factor: Sequence[float]
    offset: Sequence[float]
    is_bgr: bool

    def picture(self, output: Array) -> Picture:
        values = _channels_last(output)
        if np.isnan(values).any():
            raise ValueError("the picture that the model gives has NaN")
        pixels = np.clip(np.rint(values * np.array(self.factor) + self.offset), 0, _WHITE).astype(np.uint8)
        return Picture(values[..., ::-1], pixels[..., ::-1]) if self.is_bgr else Picture(values, pixels)


@dataclass(frozen=True)
class Pictures(Predictor[list[Picture]]):
    outputs: Sequence[PictureOutput]
    """The output of each participant."""

    def decode(self, outputs: ModelOutputs) -> list[Picture]:
        output = self.outputs[outputs.participant.index]
        return by_row(output.picture, outputs.values[output.key])

    def columns(self, prediction: list[Picture]) -> Columns:
        return {"prediction": pa.array([_png(picture.pixels) for picture in prediction], pa.binary())}

    def draw(self, predicted: Predicted[list[Picture]], position: int) -> Sketch:
        return _sketch(predicted.prediction[position].pixels)


@dataclass(frozen=True)
class PictureScorer(Scorer[list[Picture], list[Array]]):
    float_range: float | None
    """The range from darkest to brightest, for labels of floats. None for labels of bytes."""

    def truth(self, records: pa.RecordBatch, baseline: Predicted[list[Picture]]) -> list[Array]:
        if not self.label:
            return [picture.pixels for picture in baseline.prediction]
        return by_row(_channels_last, arrays_of(records, self.label))

    def score(self, predicted: Predicted[list[Picture]], truth: list[Array]) -> Scores:
        psnr, ssim, flat_psnr = np.array(by_row(self._figures, predicted.prediction, truth)).T
        return Scores({"psnr": psnr, "ssim": ssim}, {"flat_psnr": flat_psnr}, error=1 - ssim)

    def _figures(self, picture: Picture, label: Array) -> tuple[float, float, float]:
        """The last is the PSNR that a picture of the label's mean colour would have."""
        given = (picture.values if self.float_range else picture.pixels).astype(np.float64)
        if label.shape[:2] != given.shape[:2]:
            sizes = ("x".join(map(str, picture.shape[:2])) for picture in (label, given))
            raise ValueError("the label is {} and the output {}; store labels at the output's size".format(*sizes))
        if not self.float_range and not 0 <= label.min() <= label.max() <= _WHITE:
            raise ValueError(f"the label has values beyond 0 to {_WHITE}; store it with 8 bits, or as floats")
        wanted = with_channels(label, given.shape[-1]).astype(np.float64)
        span = self.float_range or _WHITE
        return _psnr(wanted, given, span), _ssim(wanted, given, span), _psnr(wanted, wanted.mean(axis=(0, 1)), span)

    def draw(self, truth: list[Array], models: Sequence[Predicted[list[Picture]]], position: int) -> Sequence[Sketch]:
        label = truth[position]
        if span := self.float_range:
            label = np.clip((label + (span == 2)) * _WHITE / span, 0, _WHITE)
        return [_sketch(label.astype(np.uint8)), *(_sketch(model.prediction[position].pixels) for model in models)]


class PictureTotals(Totals):
    def __init__(self) -> None:
        self.psnr = Moments("psnr")
        self.ssim = Moments("ssim")
        self.flat = Moments("flat_psnr")

    def figures(self) -> Figures:
        return {"psnr": self.psnr.mean, "ssim": self.ssim.mean}

    def sanity_failure(self, figures: Figures) -> str | None:
        if self.flat.rows.value >= FEWEST_ROWS and figures["psnr"] <= self.flat.mean:
            return "is no nearer to the labels than a picture of one colour; check --mean and --std"
        return None


def _psnr(wanted: Array, given: Array, span: float) -> float:
    error = np.mean((wanted - given) ** 2)
    return min(float(10 * np.log10(span**2 / error)), _MOST_DECIBELS) if error else _MOST_DECIBELS


def _ssim(a: Array, b: Array, span: float) -> float:
    """Wang et al. (2004), in uniform windows that lie within the picture, and as a mean over the channels."""
    from scipy.ndimage import uniform_filter

    if min(a.shape[:2]) < _WINDOW:
        raise ValueError(f"SSIM needs pictures of at least {_WINDOW} by {_WINDOW}; use --task regression")
    inner = slice(_WINDOW // 2, -(_WINDOW // 2))
    mean_a, mean_b, squares, product = (
        uniform_filter(values, (_WINDOW, _WINDOW, 1))[inner, inner] for values in (a, b, a * a + b * b, a * b)
    )
    unbiased = _WINDOW**2 / (_WINDOW**2 - 1)
    variances = unbiased * (squares - mean_a**2 - mean_b**2)
    covariance = unbiased * (product - mean_a * mean_b)
    brightness = (2 * mean_a * mean_b + (0.01 * span) ** 2) / (mean_a**2 + mean_b**2 + (0.01 * span) ** 2)
    structure = (2 * covariance + (0.03 * span) ** 2) / (variances + (0.03 * span) ** 2)
    return float(np.mean(brightness * structure))


def _channels_last(values: Array) -> Array:
    values = values.squeeze()
    if values.ndim == 2:
        return values[..., None]
    if values.ndim != 3 or not {values.shape[0], values.shape[-1]} & {3, 4}:
        raise ValueError(f"an array of the shape {list(values.shape)} is no picture")
    return values if values.shape[-1] in (3, 4) else np.moveaxis(values, 0, -1)


def _png(pixels: Array, longest_side: int | None = None) -> bytes:
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    if longest_side:
        image.thumbnail((longest_side, longest_side))
    image.save(content := io.BytesIO(), "PNG", compress_level=1)
    return content.getvalue()


def _sketch(pixels: Array) -> Sketch:
    return {"picture": base64.b64encode(_png(pixels, _SKETCH_SIDE)).decode(), "size": pixels.shape[:2]}


def _is_picture(output: Output) -> bool:
    shape = output.shape
    has_colours = len(shape) == 3 and bool({shape[0], shape[-1]} & {3, 4})
    return output.is_numeric and not output.is_decision and (len(shape) == 2 or has_colours)


def _picture_output(setup: TaskSetup, participant: Participant, first: Output) -> PictureOutput:
    """Describes a model's output picture. Unless the model says otherwise, its pixels are on the scale of its input."""
    key = setup.counterpart(participant, first, "picture", _is_picture)
    output = participant.outputs[key]
    feed = setup.picture_feed(participant)
    codes = feed.coding and feed.coding.spec.quantization
    if output.is_discrete:
        factor = [1.0]
        offset = [0.0]
        reason = "the output is of whole numbers"
    elif output.last_op == "LOGISTIC":
        factor = [255.0]
        offset = [0.0]
        reason = "the output is a sigmoid's"
    elif output.last_op == "TANH":
        factor = [127.5]
        offset = [127.5]
        reason = "the output is a tanh's"
    elif feed.options.normalizes:
        factor = feed.options.std or [1.0]
        offset = feed.options.mean or [0.0]
        reason = "it undoes --mean and --std"
    elif feed.coding and codes and codes.per_tensor:
        lowest = np.iinfo(feed.coding.spec.dtype).min
        factor = [1 / codes.scale.item()]
        offset = [codes.zero_point.item() - lowest]
        reason = "pixels are the codes of the input"
    elif feed.options.preprocess or feed.reader.kind != "images":
        factor, offset, reason = _scale_of_inputs(setup, participant)
    else:
        factor = [1.0]
        offset = [0.0]
        reason = "the input takes pixels as they are"
    formula = f"the output times {', '.join(f'{x:g}' for x in factor)} plus {', '.join(f'{x:g}' for x in offset)}"
    setup.choices.add(f"pixels of {participant.name}", formula, reason)
    return PictureOutput(key, factor, offset, is_bgr=feed.options.channel_order == "bgr")


def _scale_of_inputs(setup: TaskSetup, participant: Participant) -> tuple[list[float], list[float], str]:
    """Where no key tells how the input was made, its first rows do."""
    feed = setup.picture_feed(participant)
    values = np.concatenate([feed.spec.dequantize(row).ravel() for row in setup.first_inputs(participant)])
    span = _span_of(values)
    return [_WHITE / span], [_WHITE / 2 * (span == 2)], f"the first inputs span about {span:g}"


def _span_of(values: Array) -> float:
    """1 for pictures of 0 to 1, 2 for those of -1 to 1, and otherwise 255. Noise may take them a little beyond."""
    low, high = np.quantile(values, [0.1, 0.9]) if values.size else (0, 1)
    return _WHITE if high > 2 else 2 if low < -0.25 else 1


def _plan(setup: TaskSetup) -> Parts:
    output = setup.choose_output("is the picture", _is_picture)
    if not _is_picture(output):
        raise JobRefused(f"the output {output.name!r} has the shape {list(output.spec.shape)}, which is no picture's")
    predictor = Pictures(
        output.name, [_picture_output(setup, participant, output) for participant in setup.participants]
    )
    if not setup.label:
        return Parts(predictor, PictureScorer("", None))
    if len(setup.sample.shape) < 2:
        raise JobRefused(f"the labels must be pictures, and there are {setup.describe_labels()}")
    span = _span_of(setup.sample.values) if setup.sample.is_float else None
    if span:
        setup.choices.add("range of the labels", f"{span:g}", "they are floats, and the first ones span about that")
    return Parts(predictor, PictureScorer(setup.label, span))


PSNR = Metric("psnr", "peak signal to noise", "decibels", interval="student", column="psnr", headline=True)
SSIM = Metric("ssim", "structural similarity", interval="student", column="ssim")

register(
    Task(
        "image",
        _plan,
        MetricSet([PSNR, SSIM, PSNR.agreement, SSIM.agreement], PictureTotals),
        keys=["label_output"],
        recognize=lambda setup: "the labels are pictures" if setup.label and setup.has_photographs_for_labels else None,
        suits=lambda setup: bool(setup.outputs_that(_is_picture) and setup.takes_pictures),
        compares_predictions=True,
        presentation=Presentation(worst_rows=("Least similar pictures", "1 - SSIM"), row_score="ssim"),
    )
)
