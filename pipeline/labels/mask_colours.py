"""Converts masks that were saved as coloured pictures to class numbers."""

import numpy as np

from interpreter.ir.types import Array

WHITE = 255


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
