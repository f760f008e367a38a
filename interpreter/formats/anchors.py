"""MediaPipe's `DETECTOR_METADATA`: the anchors of a detector without post-processing, and how to decode its outputs."""

import math
from dataclasses import dataclass, field

from interpreter.errors import ModelError
from interpreter.formats.table import Table

NAME = "DETECTOR_METADATA"


@dataclass(frozen=True)
class AnchorMetadata:
    anchors: tuple[tuple[float, ...], ...] = field(repr=False)
    """Each one's centre (x, y), width and height, as fractions of the picture."""
    classes: int
    values_per_box: int
    """The first four are the offsets of y, x, height and width. Keypoints may follow."""
    divisors: tuple[float, ...]
    """What the offsets of x, y, width and height are divided by."""
    has_log_sizes: bool
    has_logits: bool


def read_anchors(content: bytes) -> AnchorMetadata:
    """Raises `ModelError`, or `ValueError` for an offset that leaves the buffer."""
    options = Table.root(content)
    stated, decoding = options.table(1), options.table(2)
    fixed = stated and stated.table(0)
    if not (fixed and decoding):
        raise ModelError(f"its {NAME} lacks the anchors or the rule for decoding")
    anchors = tuple(tuple(float(anchor.scalar(at, "f")) for at in range(4)) for anchor in fixed.tables(0))
    divisors = tuple(float(decoding.scalar(at, "f")) for at in range(6, 10))
    if not all(math.isfinite(divisor) and divisor for divisor in divisors):
        raise ModelError(f"its {NAME} has the scales {list(divisors)}")
    classes = decoding.scalar(0, "i")
    values_per_box = decoding.scalar(2, "i")
    has_log_sizes, has_logits = (bool(decoding.scalar(at, "B")) for at in (10, 11))
    return AnchorMetadata(anchors, classes, values_per_box, divisors, has_log_sizes, has_logits)
