"""Masks as classes for each pixel: from a label, from a model's output, and from one picture's frame to another's."""

import base64
import io
from dataclasses import dataclass

import numpy as np

from interpreter.ir.types import Array
from pipeline.data.transforms.base import Placement
from pipeline.data.transforms.interpolation import bilinear
from pipeline.evaluation.heads import Head

IGNORED = -2
WHITE = 255
_SKETCH_SIDE = 160


def _voc_palette() -> Array:
    """Pascal VOC's colours: a class's bits are dealt out to red, green and blue, from their highest bit down."""
    bits = np.arange(256)[:, None, None] >> (3 * np.arange(3)[:, None] + np.arange(3)) & 1
    return np.asarray((bits << (7 - np.arange(3))[:, None]).sum(axis=1), np.uint8)


PALETTE = _voc_palette()


def without_colours(mask: Array, classes: int) -> Array:
    """A mask that was saved as an RGB picture: grey, or in Pascal VOC's colours. Raises ValueError."""
    if mask.ndim != 3:
        return mask
    first = mask[..., 0]
    if mask.shape[2] < 3 or (
        (mask[..., :3] == first[..., None]).all() and ((first < classes) | (first == WHITE)).all()
    ):
        return first
    colours, which = np.unique(mask[..., :3].astype(np.int32) @ [1 << 16, 1 << 8, 1], return_inverse=True)
    known = {colour: index for index, colour in enumerate((PALETTE.astype(int) @ [1 << 16, 1 << 8, 1]).tolist())}
    if odd := [colour for colour in colours.tolist() if colour not in known]:
        raise ValueError(
            f"the mask has the colour #{odd[0]:06x}, which is neither a class's number in grey nor one of "
            "Pascal VOC's; save masks as PNG with one class number for each pixel"
        )
    return np.asarray(np.array([known[colour] for colour in colours.tolist()], np.uint8)[which].reshape(first.shape))


@dataclass(frozen=True)
class MaskOutput:
    """How one model's output names a class for each pixel."""

    key: str
    head: Head
    classes_first: bool

    def scores(self, output: Array) -> Array:
        """With the classes last."""
        if self.head.kind != "scores":
            return output.squeeze()[..., None]
        return np.moveaxis(output.squeeze(), 0, -1) if self.classes_first else output.squeeze()

    def on_picture(self, output: Array, at: Placement, height: int, width: int) -> Array:
        """The classes on a grid that covers the original picture. What the model did not see of it is `IGNORED`."""
        scores, places = self.scores(output), []
        for count, whole, scale, start, seen, size in zip(
            (height, width),
            at.picture,
            (at.scale_y, at.scale_x),
            (at.top, at.left),
            (at.height, at.width),
            scores.shape,
        ):
            places.append(((np.arange(count) + 0.5) * whole / count * scale + start) * size / seen)
        inside = [(own >= 0) & (own < size) for own, size in zip(places, scores.shape)]
        if self.head.kind == "index":
            moved = scores[np.ix_(*(np.clip(own, 0, size - 1).astype(int) for own, size in zip(places, scores.shape)))]
        else:
            moved = bilinear(scores[None], places[0] - 0.5, places[1] - 0.5)[0]
        return np.where(np.outer(*inside), self.head.predict(moved), IGNORED)


def sketch_size(height: int, width: int) -> tuple[int, int]:
    scale = min(1.0, _SKETCH_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def sketch(classes: Array) -> dict[str, str]:
    """A small PNG in which class 0 and the ignored pixels are clear."""
    from PIL import Image

    image, encoded = Image.fromarray((np.maximum(classes, 0) % 256).astype(np.uint8)), io.BytesIO()
    image = image.resize(sketch_size(*classes.shape)[::-1], Image.Resampling.NEAREST)
    colours = PALETTE[: int(np.asarray(image).max()) + 1].astype(int)
    image.putpalette(np.minimum(colours * 7 // 4, 255).astype(np.uint8).tobytes())
    image.save(encoded, "PNG", transparency=0)
    return {"mask": base64.b64encode(encoded.getvalue()).decode()}
